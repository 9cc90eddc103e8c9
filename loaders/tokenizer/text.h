// A borrowed run of bytes, without a terminator.
#pragma once

#include <string.h>

#include "engine/base/buffer.h"
#include "engine/base/memory.h"

typedef struct {
  const char *bytes;
  size_t length;
} Text;

static inline Text text_of(const char *string) { return (Text){string, strlen(string)}; }
static inline Text text_slice(Text text, size_t start, size_t end) {
  return (Text){text.bytes + start, end - start};
}
static inline Text buffer_text(const TextBuffer *buffer) { return (Text){buffer->bytes, buffer->length}; }
static inline void buffer_append(TextBuffer *buffer, Text text) {
  buffer_add(buffer, text.bytes, text.length);
}

static inline bool text_equal(Text a, Text b) {
  return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

static inline bool text_starts_with(Text text, const char *prefix) {
  return text.length >= strlen(prefix) && memcmp(text.bytes, prefix, strlen(prefix)) == 0;
}

// How SentencePiece spells a space.
#define SPACE_MARK "\u2581"
enum { SPACE_MARK_BYTES = sizeof SPACE_MARK - 1 };

static inline bool has_space_mark(Text text, size_t at) {
  return text_starts_with(text_slice(text, at, text.length), SPACE_MARK);
}
