// What a reply must look like, compiled. It knows no vocabulary and never changes, so threads may share it.
#pragma once

#include <stdatomic.h>

#include "engine/grammar/expression.h"

typedef enum {
  GRAMMAR_SCHEMA,
  GRAMMAR_REGEX,
  GRAMMAR_CHOICES,  // texts that each end in a NUL, and an empty one after the last
} GrammarKind;

enum { MAX_GRAMMAR_BYTES = 1 << 20 };

typedef struct {
  atomic_int users;
  Expressions expressions;
  Expression start;
  GrammarKind kind;
  size_t length;
  char source[];  // [length]
} Grammar;

// Refuses a source that no text satisfies. Its work is bounded.
Grammar *grammar_compile(GrammarKind kind, const char *source, size_t length, Error *error);

// Both take NULL.
Grammar *grammar_hold(Grammar *grammar);
void grammar_release(Grammar *grammar);
