// JSON Schema as an expression, all of whose texts are valid.
#pragma once

#include "engine/grammar/expression.h"
#include "loaders/json.h"

Expression schema_compile(Expressions *all, const char *source, size_t length);
// The values that satisfy `also` too, unless that is NULL. `schema` counts as a document of its own.
Expression schema_compile_parsed(Expressions *all, json_object *schema, json_object *also);
