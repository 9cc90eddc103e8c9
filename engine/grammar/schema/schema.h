// JSON Schema as an expression, all of whose texts are valid.
#pragma once

#include "engine/grammar/expression.h"

Expression schema_compile(Expressions *all, const char *source, size_t length);
