// JSON files through json-c, with limits, and getters whose errors name the file and the field.
#pragma once

#include <json-c/json.h>
#include <stdint.h>

#include "engine/base/error.h"

enum { JSON_MAX_DEPTH = 64, JSON_MAX_VALUE_MEMORY = 1 << 30, JSON_EXCERPT_BYTES = 128 };

// A value and where it came from. Only a root owns anything. Large maps and lists are faster walked with
// json-c's own functions on `value`.
typedef struct {
  json_object *value;             // NULL for null, and for a field that is absent
  const char *file;               // borrowed
  char path[JSON_EXCERPT_BYTES];  // such as "model.merges[3]"; empty for the root
} Json;

// Parses one value, of any type, from UTF-8 text that may have a BOM and needs no final NUL. NaN and Infinity
// are numbers, as Python writes them. Of two equal keys the last counts. A key that holds \u0000 is refused,
// since json-c would cut it there. On failure `root` is empty and may still be closed.
bool json_parse(Json *root, const char *file, const char *text, size_t size, Error *error);
bool json_read_file(Json *root, const char *path, size_t max_bytes, Error *error);
void json_close(Json *root);

// A member or an item. Its value is NULL if there is none, or if the parent is of another type.
Json json_field(const Json *object, const char *key);
Json json_item(const Json *array, size_t index);
// An array's items or an object's members; otherwise 0.
size_t json_count(const Json *json);

// Fails unless the field is present and of that type. Here and below, a NULL `key` means `json` itself.
bool json_require(const Json *json, const char *key, json_type type, Error *error);

// Each leaves *out, the default, alone if the field is absent or null, and fails if it is of another type.
bool json_get_bool(bool *out, const Json *json, const char *key, Error *error);
bool json_get_int(int *out, const Json *json, const char *key, int min, int max, Error *error);
bool json_get_int64(int64_t *out, const Json *json, const char *key, int64_t min, int64_t max, Error *error);
bool json_get_double(double *out, const Json *json, const char *key, Error *error);  // finite
// The text lives as long as the root. With a NULL `length`, text that holds a NUL is refused.
bool json_get_text(const char **out, size_t *length, const Json *json, const char *key, Error *error);
bool json_require_text(const char **out, size_t *length, const Json *json, const char *key, Error *error);

// Sets the error to "FILE: PATH: message".
__attribute__((format(printf, 5, 6))) void json_error(Error *error, ErrorKind kind, const Json *json,
                                                      const char *key, const char *format, ...);
#define JSON_FAIL(...) (json_error(__VA_ARGS__), false)

// Text from a file, made fit for a message: shortened, and with '?' for each byte that is not printable
// ASCII.
typedef struct {
  char text[JSON_EXCERPT_BYTES];
} Excerpt;
Excerpt json_excerpt_bytes(const char *text, size_t length);  // it also ends at a NUL
static inline Excerpt json_excerpt(const char *text) { return json_excerpt_bytes(text, SIZE_MAX); }
