// JSON written into a TextBuffer. Each call but json_end adds a comma where one is due, then `"key": `
// unless the key is NULL, then the value. A line end in the buffer starts a new document, as in JSON Lines.
#pragma once

#include <stdint.h>

#include "engine/base/buffer.h"

void json_begin(TextBuffer *json, const char *key, char bracket);
void json_end(TextBuffer *json, char bracket);
void json_put_raw(TextBuffer *json, const char *key, const char *value, size_t count);
void json_put_bool(TextBuffer *json, const char *key, bool value);
void json_put_integer(TextBuffer *json, const char *key, int64_t value);
void json_put_number(TextBuffer *json, const char *key, double value);  // nine digits; null unless finite
void json_put_ids(TextBuffer *json, const char *key, const int32_t *ids, size_t count);

// Each byte of invalid UTF-8 becomes U+FFFD. What a terminal or a reader of lines would act on is escaped.
void json_put_bytes(TextBuffer *json, const char *key, const char *bytes, size_t count);
void json_put_string(TextBuffer *json, const char *key, const char *string);
// As the C API spells strings: only what JSON demands is escaped, and always as \uXXXX.
void json_put_api_string(TextBuffer *json, const char *key, const char *string);
