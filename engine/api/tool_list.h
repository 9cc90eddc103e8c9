// The value of the option "tools": a JSON list of functions, in the form of either of OpenAI's APIs.
#pragma once

#include "engine/base/error.h"

// Checks all but the schemas. Gives new text, in the form that chat templates take; it is "" for an empty
// list.
char *tool_list_read(const char *text, Error *error);

// Whether such a list has each of the `names`, which are a list option's items.
bool tool_list_has_all(const char *list, const char *names, Error *error);
