// The command line and the closing line that the op test programs share.
#pragma once

#include <string.h>

#include "tools/lab/harness/harness.h"

// The value of the argument NAME=VALUE, or `otherwise`.
static inline const char *op_argument(char **arguments, const char *name, const char *otherwise) {
  const size_t length = strlen(name);
  for (char **argument = arguments + 1; *argument; argument++)
    if (strncmp(*argument, name, length) == 0 && (*argument)[length] == '=') return *argument + length + 1;
  return otherwise;
}

// Whether `value` is the one that NAME=VALUE asks for, if there is such an argument.
static inline bool op_selected(char **arguments, const char *name, const char *value) {
  return strcmp(op_argument(arguments, name, value), value) == 0;
}

// Reads size=small|large, filter=WORDS and verbose=1, runs the cases, and returns the exit status.
static inline int op_main(char **arguments, const char *default_size, const OpTarget *targets, int count,
                          Pool *pool) {
  const bool large = strcmp(op_argument(arguments, "size", default_size), "large") == 0;
  const OpOptions options = {.size = large ? OP_SIZE_LARGE : OP_SIZE_SMALL,
                             .filter = op_argument(arguments, "filter", NULL),
                             .pool = pool,
                             .log = stdout,
                             .verbose = op_argument(arguments, "verbose", NULL) != NULL};
  const OpTally tally = count ? op_check(targets, count, &options) : (OpTally){0};
  for (int i = 0; i < count; i++) printf("%s%s", targets[i].label, i + 1 < count ? ", " : ": ");
  printf("%d batches, %d failed; the largest error that passed was %.2f of its tolerance\n", tally.batches,
         tally.failures, tally.worst);
  return tally.failures > 0 || tally.batches == 0;
}
