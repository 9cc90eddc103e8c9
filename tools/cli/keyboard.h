// Messages typed at a terminal, which does the line editing.
#pragma once

#include "tools/common/format.h"

// Start from {0}.
typedef struct {
  TextBuffer message;
  bool ended;
} Keyboard;

// Prompts for a message that is not empty. Lines that are pasted together are one message, and so are lines
// that end in a backslash. Ctrl-C starts it afresh. False at Ctrl-D.
bool read_typed_message(Keyboard *keyboard);
