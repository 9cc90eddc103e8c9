// Regular expressions as automata: Thompson's construction, then the subset construction.
#pragma once

#include "engine/base/buffer.h"
#include "engine/grammar/automaton.h"

// A schema's pattern is searched for anywhere in a text, and validators differ on where they find it.
typedef enum { MATCHED_WHOLE, SURELY_FOUND, POSSIBLY_FOUND } RegexReading;

const Automaton *regex_compile(Budget *budget, const char *pattern, size_t length, RegexReading reading);

// Adds the pattern that matches just this text.
void regex_add_literal(TextBuffer *pattern, const char *text, size_t length);
