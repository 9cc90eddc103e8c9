// A growing run of bytes. Once memory runs out it takes nothing more, so a writer checks once, at its end.
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

// Start from {0}. Once anything was added, even "", a NUL follows the bytes. NULs may also stand among them.
typedef struct {
  char *bytes;
  size_t length, capacity;
  bool failed;  // something could not be added; the earlier bytes stand
} TextBuffer;

// A program that would rather end than check its buffers sets this, before it starts threads. The library
// never does.
extern void (*buffer_on_failure)(void);

// Room for `count` more bytes and a NUL, at the pointer returned; or NULL. buffer_cut then sets the length.
char *buffer_reserve(TextBuffer *buffer, size_t count);
void buffer_cut(TextBuffer *buffer, size_t length);

void buffer_add(TextBuffer *buffer, const char *bytes, size_t count);
void buffer_put(TextBuffer *buffer, const char *string);
__attribute__((format(printf, 2, 3))) void buffer_format(TextBuffer *buffer, const char *format, ...);

// Fails with an ERROR_MEMORY if anything was left out.
bool buffer_check(const TextBuffer *buffer, Error *error);
void buffer_free(TextBuffer *buffer);
