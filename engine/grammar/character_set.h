// The single characters of a regular expression: literals, escapes, the dot and classes in brackets.
#pragma once

#include "engine/grammar/automaton.h"

typedef struct {
  int low, high;
} CodeRange;

// In any order, and they may overlap.
typedef struct {
  CodeRange *ranges;
  int count;
} CharacterSet;

// What is left of a pattern.
typedef struct {
  Budget *budget;
  const char *at, *end;
  bool is_loose;  // a set holds what any validator puts in it, and not only what all do
} PatternText;

bool pattern_take(PatternText *text, const char *wanted);

// The text is not at its end.
CharacterSet read_character_set(PatternText *text);
