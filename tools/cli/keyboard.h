// Messages typed at a terminal, with libedit's line editing and history.
#pragma once

#include <stdbool.h>

// Hands each message that is not empty to `take`, until that returns false or Ctrl-D is typed. Lines that are
// pasted together are one message, and so are lines that end in a backslash. Ctrl-C starts a message afresh.
void read_typed_messages(bool (*take)(void *context, char *message), void *context);
