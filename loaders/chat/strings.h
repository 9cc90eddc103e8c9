// Python's operations on strings. Each byte keeps its mark in `quoted` through all of them.
#pragma once

#include "loaders/chat/value.h"

// Start from {0}.
typedef struct {
  char *bytes, *quoted;  // [capacity]
  size_t length, capacity;
} Builder;

void builder_add(Machine *machine, Builder *builder, String string);
String builder_string(const Builder *builder);

// As Python's str(), for undefined, none, booleans, integers and strings.
String string_from(Machine *machine, Value value);
// As json.dumps without ensure_ascii. A negative `indent` gives one line.
String string_from_json(Machine *machine, Value value, int64_t indent);

String string_slice(String string, size_t start, size_t end);  // in bytes
size_t string_count(Machine *machine, String string);          // of characters
size_t string_offset(Machine *machine, String string, size_t characters);

// The offset of `part`, or the string's length if it is absent.
size_t string_find(Machine *machine, String string, String part);

enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };

// Without `characters` it strips white space.
String string_strip(Machine *machine, String string, int sides, const String *characters);

// A list. A negative `most_cuts` is no limit.
Value string_split(Machine *machine, String string, String separator, int64_t most_cuts);
String string_join(Machine *machine, Value list, String separator);
