// The functions, filters, methods and tests that a template may call.
#pragma once

#include "loaders/chat/syntax.h"

// `kind` is that of the calling node. `arguments` is a list that starts with any subject, and `keywords` a
// dict.
Value builtin_call(Machine *machine, NodeKind kind, String name, Value arguments, Value keywords);

bool builtin_is_function(String name);
