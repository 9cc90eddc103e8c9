// Writes the JSON objects that the API returns.
#pragma once

#include "engine/base/error.h"
#include "engine/include/mini_infer.h"

// Start from {0}. After a failed allocation it takes nothing more, and writer_finish reports that.
typedef struct {
  char *text;
  size_t length, capacity;
  Error error;
} Writer;

void writer_raw(Writer *writer, const char *text);

// Each starts a member, or with a NULL key an item. The first goes on with `json`, which may be a mere "{".
void writer_value(Writer *writer, const char *key, const char *json);
void writer_integer(Writer *writer, const char *key, int64_t value);
void writer_bool(Writer *writer, const char *key, bool value);
// `text` need not be UTF-8.
void writer_string(Writer *writer, const char *key, const char *text);

// Closes the outermost object, and hands the text over or frees it.
minf_status writer_finish(Writer *writer, char **json);
