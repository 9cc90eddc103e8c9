#include "engine/base/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SPARE_BYTES = 128 };

void (*buffer_on_failure)(void);

static char *fail(TextBuffer *buffer) {
  buffer->failed = true;
  if (buffer_on_failure) buffer_on_failure();
  return NULL;
}

char *buffer_reserve(TextBuffer *buffer, size_t count) {
  if (buffer->failed) return NULL;
  if (!buffer->bytes || buffer->capacity - buffer->length <= count) {
    const size_t capacity = 2 * buffer->length + count + SPARE_BYTES;
    char *bytes = count < SIZE_MAX / 4 - buffer->length ? realloc(buffer->bytes, capacity) : NULL;
    if (!bytes) return fail(buffer);
    buffer->bytes = bytes;
    buffer->capacity = capacity;
  }
  return buffer->bytes + buffer->length;
}

void buffer_cut(TextBuffer *buffer, size_t length) {
  if (!buffer->bytes && !buffer_reserve(buffer, 0)) return;
  buffer->length = length;
  buffer->bytes[length] = '\0';
}

void buffer_add(TextBuffer *buffer, const char *bytes, size_t count) {
  char *end = buffer_reserve(buffer, count);
  if (!end) return;
  if (count) memcpy(end, bytes, count);
  buffer_cut(buffer, buffer->length + count);
}

void buffer_put(TextBuffer *buffer, const char *string) { buffer_add(buffer, string, strlen(string)); }

void buffer_format(TextBuffer *buffer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *string = NULL;
  const int length = vasprintf(&string, format, arguments);
  va_end(arguments);
  if (length < 0) {
    fail(buffer);
    return;
  }
  buffer_add(buffer, string, (size_t)length);
  free(string);
}

bool buffer_check(const TextBuffer *buffer, Error *error) {
  return !buffer->failed || FAIL(error, ERROR_MEMORY, "out of memory: could not add to a text of %.1f MB",
                                 (double)buffer->length / 1e6);
}

void buffer_free(TextBuffer *buffer) {
  free(buffer->bytes);
  *buffer = (TextBuffer){0};
}
