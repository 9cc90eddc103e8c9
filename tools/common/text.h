// A growing string, and JSON written into one. Running out of memory ends the program.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// Start from {0}. Once anything was added, a NUL follows the bytes; NULs may also stand among them.
typedef struct {
  char *bytes;
  size_t length, capacity;
} Text;

// `count` zeroed items, never NULL.
void *new_items(size_t count, size_t item_bytes);

// Room for `count` more bytes, at the pointer returned.
char *text_reserve(Text *text, size_t count);
void text_add(Text *text, const char *bytes, size_t count);
void text_put(Text *text, const char *string);
__attribute__((format(printf, 2, 3))) void text_format(Text *text, const char *format, ...);
void text_cut(Text *text, size_t length);
void text_free(Text *text);

// Adds what is safe to show on a terminal: control characters and invalid UTF-8 become escapes.
void text_add_visible(Text *text, const char *bytes, size_t count);

// The length of the longest prefix that is valid UTF-8.
size_t valid_utf8(const char *bytes, size_t count);

// The length of the character at `bytes` if it is white space, else 0.
size_t space_length(const char *bytes, size_t count);

static inline const char *plural(size_t count) { return count == 1 ? "" : "s"; }

// For people: "1,234,567", with a decimal or two below 100; "248.9 MB".
typedef struct {
  char text[40];
} Figure;
Figure figure_count(int64_t count);
Figure figure_rate(double rate);
Figure figure_bytes(double bytes);

// Each of these adds a comma where one is due, then `"key": ` unless the key is NULL, then the value.
void emit_open(Text *json, const char *key, char bracket);
void emit_close(Text *json, char bracket);
void emit_raw(Text *json, const char *key, const char *value, size_t count);
void emit_bytes(Text *json, const char *key, const char *bytes, size_t count);  // invalid UTF-8 is U+FFFD
void emit_string(Text *json, const char *key, const char *string);
void emit_bool(Text *json, const char *key, bool value);
void emit_integer(Text *json, const char *key, int64_t value);
void emit_number(Text *json, const char *key, double value);  // null unless finite
void emit_ids(Text *json, const char *key, const int32_t *ids, size_t count);
