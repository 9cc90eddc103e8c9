// Looking into values, as Jinja's sandbox does. What is absent is undefined.
#pragma once

#include "loaders/chat/value.h"

// Whether Python's type has a method of that name, be it one that a template can call here or not.
bool value_has_method(Value subject, String name);

// `a.b` prefers a method to an item, and `a['b']` an item to a method.
Value value_attribute(Machine *machine, Value subject, String name);
Value value_item(Machine *machine, Value subject, Value key);
// Each bound is an integer or none.
Value value_slice(Machine *machine, Value subject, Value start, Value stop, Value step);

// What a loop runs over: items, keys or characters. It spends a generator.
const Items *value_items(Machine *machine, Value value);
// The same, as a new list.
Value value_list(Machine *machine, Value value);
int64_t value_length(Machine *machine, Value value);
