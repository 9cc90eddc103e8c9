// Python's arithmetic, on numbers, strings and lists. Integers have 64 bits, and fail where they need more.
#pragma once

#include "loaders/chat/value.h"

// One of + - * / // % ** and ~.
Value value_operate(Machine *machine, String symbol, Value left, Value right);
