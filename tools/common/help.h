// Help and the reference page, written from the commands' flags and the library's option table.
#pragma once

#include "tools/common/arguments.h"

// `topic` is a command's name, "options" for docs/options.md, or NULL for the overview.
void add_help(TextBuffer *out, Commands commands, const char *topic);
