// Regular expressions as automata: Thompson's construction, then the subset construction.
#pragma once

#include "engine/base/buffer.h"
#include "engine/grammar/automaton.h"

// With `searches` a match may lie anywhere in the text, as for a schema's pattern. Else it is the whole text.
const Automaton *regex_compile(Budget *budget, const char *pattern, size_t length, bool searches);

// Adds the pattern that matches just this text.
void regex_add_literal(TextBuffer *pattern, const char *text, size_t length);
