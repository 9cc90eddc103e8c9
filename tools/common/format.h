// Text and numbers as people read them.
#pragma once

#include <stdint.h>

#include "engine/base/buffer.h"
#include "engine/base/memory.h"
#include "engine/base/spaces.h"

// Adds what is safe to show on a terminal: control characters and invalid UTF-8 become escapes.
void add_visible(TextBuffer *text, const char *bytes, size_t count);

static inline const char *plural(size_t count) { return count == 1 ? "" : "s"; }

// Text that is known to be short, and so needs no buffer.
typedef struct {
  char text[512];
} Phrase;
__attribute__((format(printf, 1, 2))) Phrase phrase(const char *format, ...);

// For people: "1,234,567", with a decimal or two below 100; "248.9 MB".
Phrase figure_count(int64_t count);
Phrase figure_rate(double rate);
Phrase figure_bytes(double bytes);
