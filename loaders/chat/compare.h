// Python's equality and order.
#pragma once

#include "loaders/chat/value.h"

bool value_equals(Machine *machine, Value a, Value b);
// Negative, 0 or positive. Only numbers, strings, lists and tuples have an order, each among themselves.
int value_order(Machine *machine, Value a, Value b);
// Whether `a SYMBOL b` holds, for == != < <= > >= and `in`.
bool value_compare(Machine *machine, String symbol, Value a, Value b);

// The items of `list` in the order of `keys`, a list as long. Equal ones keep their order.
Value value_sort(Machine *machine, Value list, Value keys, bool descends);
