// What Python's operators and subscripts do with values, under Jinja's rules for what is undefined.
#pragma once

#include "loaders/chat/value.h"

// Any but `and` and `or`.
Value value_operate(Machine *machine, String symbol, Value left, Value right);

// Undefined if there is no such item or attribute.
Value value_item(Machine *machine, Value subject, Value key);
// Each bound is an integer or none.
Value value_slice(Machine *machine, Value subject, Value start, Value stop, Value step);

// The list that a loop runs over: items, keys or characters.
Value value_list(Machine *machine, Value value);
int64_t value_length(Machine *machine, Value value);
