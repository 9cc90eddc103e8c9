// The edge of the public API, where an Error becomes a status and this thread's message.
#pragma once

#include "engine/base/error.h"
#include "engine/include/mini_infer.h"

minf_status status_from(const Error *error);

// Fails `function` for an argument that may not be NULL.
minf_status status_null_argument(const char *function);
