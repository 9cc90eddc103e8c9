#include "tools/common/fields.h"

#include <math.h>

json_object *field_object(json_object *object, const char *key) {
  return json_object_object_get(object, key);
}

const char *field(json_object *object, const char *key) {
  const char *value = json_object_get_string(field_object(object, key));
  return value ? value : "";
}

double field_number(json_object *object, const char *key) {
  json_object *value = field_object(object, key);
  return value ? json_object_get_double(value) : NAN;
}

size_t field_count(json_object *object, const char *key) {
  json_object *list = field_object(object, key);
  return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

json_object *field_item(json_object *object, const char *key, size_t index) {
  return index < field_count(object, key) ? json_object_array_get_idx(field_object(object, key), index)
                                          : NULL;
}
