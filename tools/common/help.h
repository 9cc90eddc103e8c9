// Help and the reference page, written from the commands' flags and the library's option table.
#pragma once

#include "tools/common/arguments.h"

void add_overview(Text *out);
void add_command_help(Text *out, const Command *command);
void add_reference(Text *out);  // docs/options.md
