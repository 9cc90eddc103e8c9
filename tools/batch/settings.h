// What the answers in an output file came from, kept in a file beside it, so that --resume mixes no others
// in.
#pragma once

#include "tools/common/session.h"

// Ends the program if `path` holds anything but such settings.
void settings_write(const char *path, const Arguments *arguments, minf_model *model, minf_engine *engine);

// Ends the program if other answers would come now. What changes only their rounding gets a notice.
void settings_compare(const char *path, const Arguments *arguments, minf_model *model, minf_engine *engine);
