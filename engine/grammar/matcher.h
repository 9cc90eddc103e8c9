// Which tokens a grammar allows in each state. It keeps what it has worked out, so replies that follow one
// grammar share one matcher, on one thread. A state is an Expression, and one of grammar->starts is the
// first.
#pragma once

#include "engine/grammar/grammar.h"
#include "engine/grammar/token_trie.h"

// Arrays of one size, each of a state. When it is full, it starts again.
typedef struct {
  uint32_t *words;  // [count, width]
  Expression *owners;
  size_t width, count, word_capacity, owner_capacity;
} StateCache;

typedef struct {
  Grammar *grammar;
  const TokenTries *tries;
  Budget budget;            // of one call
  Expressions expressions;  // the grammar's, and the states that were met
  StateCache rows;          // for each byte: 1 + the next state, or 0 until it is known
  StateCache masks;
} Matcher;

// It holds the grammar, and borrows the tries.
Matcher *matcher_create(Grammar *grammar, const TokenTries *tries, Error *error);
void matcher_free(Matcher *matcher);

// These fail where memory or a limit runs out, which harms no other state.

// The state becomes NOTHING if the bytes may not follow.
bool matcher_advance(Matcher *matcher, Expression *state, const char *bytes, size_t length, Error *error);
// Bit id % 32 of word id / 32 is set for each token that may follow. It lasts until the next call.
const uint32_t *matcher_mask(Matcher *matcher, Expression state, Error *error);
// The bytes, up to `room`, that every text from the state on starts with. A failure only makes them fewer.
size_t matcher_forced_text(Matcher *matcher, Expression state, char *text, size_t room);

static inline bool matcher_may_end(const Matcher *matcher, Expression state) {
  return matcher->expressions.nodes[state].may_end;
}
