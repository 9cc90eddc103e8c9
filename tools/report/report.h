// --html: a command's results as one page, which needs no network and no script.
#pragma once

#include "tools/common/arguments.h"

// `json` is the object that the command prints with --json. Does nothing without --html.
void write_report(const Arguments *arguments, const TextBuffer *json);
