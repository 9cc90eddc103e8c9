#include "engine/api/status.h"

#include <stdlib.h>

#define SAME_VALUE(kind) _Static_assert((int)MINF_##kind == (int)(kind), "a status is its ErrorKind")
SAME_VALUE(ERROR_USAGE);
SAME_VALUE(ERROR_INPUT);
SAME_VALUE(ERROR_FILE);
SAME_VALUE(ERROR_UNSUPPORTED);
SAME_VALUE(ERROR_NETWORK);
SAME_VALUE(ERROR_MEMORY);
SAME_VALUE(ERROR_DEVICE);
SAME_VALUE(ERROR_NUMERIC);
SAME_VALUE(ERROR_CANCELLED);

// Like errno: a failed open has no handle to keep its message in.
static _Thread_local Error last_error;

minf_status status_from(const Error *error) {
  last_error = *error;
  return (minf_status)error->kind;
}

minf_status status_null_argument(const char *function) {
  error_set(&last_error, ERROR_USAGE, "%s was given NULL for an argument that it needs", function);
  return MINF_ERROR_USAGE;
}

const char *minf_error_message(void) { return last_error.message; }

const char *minf_version(void) { return MINF_VERSION; }

void minf_free(void *memory) { free(memory); }
