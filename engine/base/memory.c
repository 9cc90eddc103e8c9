#include "engine/base/memory.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE_BYTES = 64 };

static void *out_of_memory(size_t count, size_t item_bytes, Error *error) {
  error_set(error, ERROR_MEMORY, "out of memory: could not allocate %.1f MB",
            (double)count * (double)item_bytes / 1e6);
  return NULL;
}

size_t size_product(size_t a, size_t b) {
  size_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

void *allocate(size_t count, size_t item_bytes, Error *error) {
  const size_t bytes = size_product(count, item_bytes);
  void *memory = bytes < PTRDIFF_MAX ? calloc(bytes ? bytes : 1, 1) : NULL;
  return memory ? memory : out_of_memory(count, item_bytes, error);
}

void *allocate_aligned(size_t count, size_t item_bytes, Error *error) {
  const size_t bytes = size_product(count, item_bytes);
  void *memory = NULL;
  if (bytes < PTRDIFF_MAX && posix_memalign(&memory, CACHE_LINE_BYTES, bytes ? bytes : 1) == 0) return memory;
  return out_of_memory(count, item_bytes, error);
}

bool grow_array(void *items_address, size_t *capacity, size_t needed, size_t item_bytes, Error *error) {
  if (needed <= *capacity) return true;
  const size_t doubled = size_product(*capacity, 2);
  const size_t count = needed > doubled ? needed : doubled;
  const size_t bytes = size_product(count, item_bytes);
  void *items = NULL;
  memcpy(&items, items_address, sizeof items);
  items = bytes < PTRDIFF_MAX ? realloc(items, bytes) : NULL;
  if (!items) {
    out_of_memory(count, item_bytes, error);
    return false;
  }
  memcpy(items_address, &items, sizeof items);
  *capacity = count;
  return true;
}

char *format_text(Error *error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const size_t bytes = (size_t)max_int(vsnprintf(NULL, 0, format, arguments), 0) + 1;
  va_end(arguments);
  char *text = allocate(bytes, 1, error);
  if (!text) return NULL;
  va_start(arguments, format);
  vsnprintf(text, bytes, format, arguments);
  va_end(arguments);
  return text;
}
