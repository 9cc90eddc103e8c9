// Python's operations on strings. Each byte keeps its mark in `quoted` through all of them.
#pragma once

#include "loaders/chat/value.h"

// Start from {0}.
typedef struct Builder {
  char *bytes, *quoted;  // [capacity]
  size_t length, capacity;
} Builder;

void builder_add(Machine *machine, Builder *builder, String string);
void builder_put(Machine *machine, Builder *builder, const char *text);
// Adds text that stands for the character at `at` in `source`, such as its escape, and takes that one's mark.
void builder_add_for(Machine *machine, Builder *builder, String text, String source, size_t at);
String builder_string(const Builder *builder);

// The string as a value that is markup if `model` is.
static inline Value string_like(Value model, String string) {
  return (Value){VALUE_STRING, model.is_markup, .string = string};
}

// The place of `word` among `words`, which spaces separate, or -1.
int word_index(const char *words, String word);
bool character_is_space(uint32_t point);

String string_slice(String string, size_t start, size_t end);  // in bytes
size_t string_count(Machine *machine, String string);          // of characters
size_t string_offset(Machine *machine, String string, size_t characters);

enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };
#define NOT_FOUND SIZE_MAX

// The offset of the `part` that is nearest to that side.
size_t string_find(Machine *machine, String string, String part, int side);

// Without `characters` it strips white space.
String string_strip(Machine *machine, String string, int sides, const String *characters);

// A list, cut from that side. Without a separator it cuts at runs of white space. A negative `most_cuts` is
// no limit.
Value string_split(Machine *machine, String string, const String *separator, int64_t most_cuts, int side);
Value string_lines(Machine *machine, String string, bool keeps_ends);
String string_join(Machine *machine, const Items *items, String separator);
String string_repeat(Machine *machine, String string, int64_t times);
