// Reads the fields of parsed JSON. Where the object is NULL or lacks the field, each gives an empty value.
#pragma once

#include <json-c/json.h>
#include <math.h>

static inline json_object *field_object(json_object *object, const char *key) {
  return json_object_object_get(object, key);
}

// As text.
static inline const char *field(json_object *object, const char *key) {
  const char *value = json_object_get_string(field_object(object, key));
  return value ? value : "";
}

static inline int64_t field_integer(json_object *object, const char *key) {
  return json_object_get_int64(field_object(object, key));
}

static inline double field_number(json_object *object, const char *key) {
  return field_object(object, key) ? json_object_get_double(field_object(object, key)) : NAN;
}

// These two read a list.
static inline size_t field_count(json_object *object, const char *key) {
  json_object *list = field_object(object, key);
  return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

static inline json_object *field_item(json_object *object, const char *key, size_t index) {
  return index < field_count(object, key) ? json_object_array_get_idx(field_object(object, key), index)
                                          : NULL;
}
