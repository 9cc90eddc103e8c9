// Reads the fields of parsed JSON. Where the object is NULL or lacks the field, each gives an empty value.
#pragma once

#include <json-c/json.h>

const char *field(json_object *object, const char *key);    // as text; "" if absent
double field_number(json_object *object, const char *key);  // NaN if absent or null
json_object *field_object(json_object *object, const char *key);

// Of a field that is a list.
size_t field_count(json_object *object, const char *key);
json_object *field_item(json_object *object, const char *key, size_t index);  // NULL past the last
