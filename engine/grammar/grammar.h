// What a reply must look like, compiled. It knows no vocabulary and never changes, so threads may share it.
#pragma once

#include <stdatomic.h>

#include "engine/grammar/expression.h"
#include "loaders/chat/markers.h"

typedef enum {
  GRAMMAR_SCHEMA,
  GRAMMAR_REGEX,
  GRAMMAR_CHOICES,  // texts that each end in a NUL, and an empty one after the last
  GRAMMAR_CALLS,    // see grammar_compile_calls
} GrammarKind;

enum { MAX_GRAMMAR_BYTES = 1 << 20 };

typedef struct {
  atomic_int users;
  Expressions expressions;
  Expression starts[REASONING_STARTS];  // any reasoning comes first, and is free
  GrammarKind kind;
  CallStyle style;  // of GRAMMAR_CALLS
  size_t length;
  char source[];  // [length], and a NUL
} Grammar;

// Refuses a source that no text satisfies. Its work is bounded.
Grammar *grammar_compile(GrammarKind kind, const char *source, size_t length, Error *error);

// A reply that may call tools.
typedef struct {
  const char *tools;    // a checked JSON list of {"function": {"name", "parameters"}}
  const char *allowed;  // names of tools, in the form of choices; none stands for all
  const char *schema;   // of a reply without calls, or "" for any text, which calls may then follow
  CallStyle style;
  bool is_required, is_parallel;
} CallRules;
Grammar *grammar_compile_calls(const CallRules *rules, Error *error);

// Both take NULL.
Grammar *grammar_hold(Grammar *grammar);
void grammar_release(Grammar *grammar);
