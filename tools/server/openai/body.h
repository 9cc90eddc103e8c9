// Reads a request's JSON where it lies. No tree is built, so a body takes no more memory than its length.
#pragma once

#include "tools/server/problem.h"

// Checked JSON, from its first character to its last. `at` is NULL for null, and for a field that is absent.
typedef struct {
  const char *at, *end;
} JsonSpan;

JsonSpan literal_span(const char *json);

// The first character, which tells the type; 0 for null.
static inline int value_kind(JsonSpan value) { return value.at ? *value.at : 0; }

// Whether it is written as `json`, which has no escapes, but for spacing. Numbers need only be equal.
bool value_is(JsonSpan value, const char *json);

// NaN unless it is a number.
double value_number(JsonSpan value);
// Whether it is a whole number in that range, however it is written. If not, *out stays as it is.
bool value_integer(int *out, JsonSpan value, int min, int max);

// Takes the next item off `rest`, which starts as an array. For an object, `key` gets the member's name.
bool next_item(JsonSpan *rest, TextBuffer *key, JsonSpan *item);
size_t count_items(JsonSpan array);

enum { MAX_FIELDS = 64, MAX_NAME_BYTES = 32 };

// An object's members. Of two with one name the last counts.
typedef struct Members {
  struct {
    char name[MAX_NAME_BYTES];
    JsonSpan value;
  } members[MAX_FIELDS];
  size_t count;
} Members;

// Checks a whole body, which must be an object. The fields point into it.
bool read_body(Members *fields, TextBuffer *body, Problem *problem);
JsonSpan field_value(const Members *fields, const char *name);

// In these, `param` names the value for messages. Null is an empty object, and leaves *out as it is.
bool read_object(Members *fields, JsonSpan value, const char *param, Problem *problem);
bool read_flag(bool *out, const Members *fields, const char *param, Problem *problem);
bool read_integer(int *out, const Members *fields, const char *param, int min, int max, Problem *problem);

// Adds a string's characters to `text`.
bool read_string(TextBuffer *text, JsonSpan value, const char *param, Problem *problem);
// The same, but it refuses U+0000.
bool read_c_string(TextBuffer *text, JsonSpan value, const char *param, Problem *problem);

// Gives new ids [count], for the caller to free even after a failure.
bool read_ids(int32_t **ids, size_t *count, JsonSpan value, int vocabulary, const char *param,
              Problem *problem);
