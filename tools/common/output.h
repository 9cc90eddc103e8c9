// The files that --html, --trace and --output name.
#pragma once

#include "tools/common/arguments.h"

// Ends the program, before any work is done, if one cannot be written or is also named by another flag.
void check_output_files(const Arguments *arguments);

void write_output_file(const char *path, const TextBuffer *text);
