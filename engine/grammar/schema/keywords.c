// The keywords that constrain a value, in any draft. All others are annotations, as the standard says.
#include <math.h>
#include <string.h>

#include "engine/grammar/schema/compiler.h"

typedef enum {
  UNENFORCED,
  ANYTHING,
  A_FLAG,
  A_COUNT,
  A_NUMBER,
  A_NUMBER_OR_FLAG,
  A_STRING,
  A_TYPE,
  A_LIST,
  A_LIST_OF_NAMES,
  A_SCHEMA,
  A_SCHEMA_OR_LIST,
  AN_OBJECT,
} Form;

static const struct Keyword {
  const char *name;
  unsigned types;
  Form form;
} keywords[] = {
    {"type", TYPE_ANY, A_TYPE},
    {"enum", TYPE_ANY, A_LIST},
    {"const", TYPE_ANY, ANYTHING},
    {"$ref", TYPE_ANY, A_STRING},
    {"allOf", TYPE_ANY, A_LIST},
    {"anyOf", TYPE_ANY, A_LIST},
    {"oneOf", TYPE_ANY, A_LIST},
    {"not", TYPE_ANY, A_SCHEMA},
    {"if", TYPE_ANY, A_SCHEMA},
    {"minimum", TYPE_NUMBER, A_NUMBER},
    {"maximum", TYPE_NUMBER, A_NUMBER},
    {"exclusiveMinimum", TYPE_NUMBER, A_NUMBER_OR_FLAG},
    {"exclusiveMaximum", TYPE_NUMBER, A_NUMBER_OR_FLAG},
    {"multipleOf", TYPE_NUMBER, A_NUMBER},
    {"minLength", TYPE_STRING, A_COUNT},
    {"maxLength", TYPE_STRING, A_COUNT},
    {"pattern", TYPE_STRING, A_STRING},
    {"format", TYPE_STRING, A_STRING},
    {"items", TYPE_ARRAY, A_SCHEMA_OR_LIST},
    {"prefixItems", TYPE_ARRAY, A_LIST},
    {"additionalItems", TYPE_ARRAY, A_SCHEMA},
    {"minItems", TYPE_ARRAY, A_COUNT},
    {"maxItems", TYPE_ARRAY, A_COUNT},
    {"uniqueItems", TYPE_ARRAY, A_FLAG},
    {"contains", TYPE_ARRAY, A_SCHEMA},
    {"properties", TYPE_OBJECT, AN_OBJECT},
    {"patternProperties", TYPE_OBJECT, AN_OBJECT},
    {"additionalProperties", TYPE_OBJECT, A_SCHEMA},
    {"propertyNames", TYPE_OBJECT, A_SCHEMA},
    {"required", TYPE_OBJECT, A_LIST_OF_NAMES},
    {"minProperties", TYPE_OBJECT, A_COUNT},
    {"maxProperties", TYPE_OBJECT, A_COUNT},
    {"dependencies", TYPE_OBJECT, AN_OBJECT},
    {"dependentRequired", TYPE_OBJECT, AN_OBJECT},
    {"dependentSchemas", TYPE_OBJECT, AN_OBJECT},
    {"unevaluatedItems", TYPE_ARRAY, UNENFORCED},
    {"unevaluatedProperties", TYPE_OBJECT, UNENFORCED},
    {"$dynamicRef", TYPE_ANY, UNENFORCED},
    {"$recursiveRef", TYPE_ANY, UNENFORCED},
    {"extends", TYPE_ANY, UNENFORCED},
    {"disallow", TYPE_ANY, UNENFORCED},
    {"divisibleBy", TYPE_NUMBER, UNENFORCED},
};

static const struct Keyword *find_keyword(const char *name) {
  for (size_t i = 0; i < COUNT_OF(keywords); i++) {
    if (*keywords[i].name == *name && strcmp(keywords[i].name, name) == 0) return &keywords[i];
  }
  return NULL;
}

unsigned keyword_types(const char *name) {
  const struct Keyword *keyword = find_keyword(name);
  return keyword ? keyword->types : 0;
}

static unsigned types_named(json_object *name) {
  static const struct {
    const char *name;
    unsigned types;
  } names[] = {{"null", TYPE_NULL},       {"boolean", TYPE_TRUE | TYPE_FALSE},
               {"integer", TYPE_INTEGER}, {"number", TYPE_NUMBER},
               {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
               {"object", TYPE_OBJECT},   {"any", TYPE_ANY}};
  for (size_t i = 0; is_a(name, json_type_string) && i < COUNT_OF(names); i++) {
    if (strcmp(names[i].name, json_object_get_string(name)) == 0) return names[i].types;
  }
  return 0;
}

unsigned types_of_schema(json_object *node) {
  json_object *type = member(node, "type");
  unsigned types = type ? types_named(type) : TYPE_ANY;
  for (int i = 0; i < item_count(type); i++) types |= types_named(item_at(type, i));
  return types;
}

unsigned type_of_value(json_object *value) {
  switch (json_object_get_type(value)) {
    case json_type_null: return TYPE_NULL;
    case json_type_boolean: return json_object_get_boolean(value) ? TYPE_TRUE : TYPE_FALSE;
    case json_type_string: return TYPE_STRING;
    case json_type_array: return TYPE_ARRAY;
    case json_type_object: return TYPE_OBJECT;
    default: return fmod(json_object_get_double(value), 1) == 0 ? TYPE_INTEGER : TYPE_FRACTION;
  }
}

static bool has_form(json_object *value, Form form) {
  const unsigned type = type_of_value(value), flag = TYPE_TRUE | TYPE_FALSE;
  for (int i = 0; (form == A_TYPE || form == A_LIST_OF_NAMES) && i < item_count(value); i++) {
    json_object *item = item_at(value, i);
    if (!is_a(item, json_type_string) || (form == A_TYPE && !types_named(item))) return false;
    if (strlen(json_object_get_string(item)) < (size_t)json_object_get_string_len(item)) return false;
  }
  switch (form) {
    case A_FLAG: return type & flag;
    case A_COUNT: return type == TYPE_INTEGER && json_object_get_double(value) >= 0;
    case A_NUMBER: return type & TYPE_NUMBER;
    case A_NUMBER_OR_FLAG: return type & (TYPE_NUMBER | flag);
    case A_STRING: return type == TYPE_STRING;
    case A_TYPE: return type == TYPE_ARRAY || types_named(value);
    case A_LIST: return type == TYPE_ARRAY;
    case A_LIST_OF_NAMES: return type & (TYPE_ARRAY | flag);
    case A_SCHEMA: return type & (TYPE_OBJECT | flag);
    case A_SCHEMA_OR_LIST: return type & (TYPE_OBJECT | flag | TYPE_ARRAY);
    case AN_OBJECT: return type == TYPE_OBJECT;
    default: return true;
  }
}

bool check_keywords(Compiler *compiler, json_object *node) {
  static const char *const forms[] = {
      [A_FLAG] = "true or false", [A_COUNT] = "a whole number from 0 up",
      [A_NUMBER] = "a number",    [A_NUMBER_OR_FLAG] = "a number",
      [A_STRING] = "a string",    [A_TYPE] = "a JSON type's name, or a list of them",
      [A_LIST] = "a list",        [A_LIST_OF_NAMES] = "a list of names",
      [A_SCHEMA] = "a schema",    [A_SCHEMA_OR_LIST] = "a schema, or a list of them",
      [AN_OBJECT] = "an object"};
  if (!has_form(node, A_SCHEMA)) {
    refuse(compiler, ERROR_USAGE, node, "a schema must be an object, true or false, and not %s",
           json_excerpt(json_object_to_json_string(node)).text);
  }
  EACH_MEMBER (entry, node) {
    if (!budget_spend(compiler->budget, 20)) break;
    const struct Keyword *keyword = find_keyword(key_of(entry));
    if (!keyword) continue;
    budget_spend(compiler->budget, json_object_get_string_len(value_of(entry)));
    for (int i = 0; i < item_count(value_of(entry)); i++)
      budget_spend(compiler->budget, 1 + json_object_get_string_len(item_at(value_of(entry), i)) / 16);
    if (keyword->form == UNENFORCED) {
      refuse(compiler, ERROR_UNSUPPORTED, node, "the keyword %s is not supported", keyword->name);
    } else if (!has_form(value_of(entry), keyword->form)) {
      refuse(compiler, ERROR_USAGE, node, "%s must be %s", keyword->name, forms[keyword->form]);
    }
  }
  return !budget_failed(compiler->budget);
}

// No reply is as long as this, so it serves for any larger count.
static int count_in(json_object *count) { return (int)fmin(json_object_get_double(count), 1 << 30); }

void read_counts(Terms terms, const char *least, const char *most, int *min, int *max) {
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    json_object *low = member(term->node, least), *high = member(term->node, most);
    if (term->kind == TERM_OWN && low) *min = max_int(*min, count_in(low));
    if (term->kind == TERM_OWN && high) *max = min_int(*max, count_in(high));
    if (term->kind == TERM_BREAKS && strcmp(term->key, least) == 0) *max = min_int(*max, count_in(low) - 1);
    if (term->kind == TERM_BREAKS && strcmp(term->key, most) == 0) *min = max_int(*min, count_in(high) + 1);
  }
}
