// From what a user calls a model to where its files are.
#pragma once

#include "engine/api/options.h"
#include "loaders/hub/hub.h"

// A new string: `name` itself if it is a preset or a path, or else its hub snapshot, fetched if need be.
char *source_locate(const char *name, const char *revision, HubFiles files, const minf_options *options,
                    Error *error);
