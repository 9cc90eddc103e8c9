// --html: a command's results as one page, which needs no network and no script.
#pragma once

#include "tools/common/arguments.h"
#include "tools/common/fields.h"

// `json` is the object that the command prints with --json. Does nothing without --html.
void write_report(const Arguments *arguments, const TextBuffer *json);

// The whole page, for "bench", "ops", "tune" or "predict". `origin` is its footer.
void add_page(TextBuffer *out, const char *command, const char *origin, json_object *results);
