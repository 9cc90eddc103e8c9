// A request's json-schema, regex, choice or tools, as the mask of the tokens that may come next.
#pragma once

#include "engine/biases.h"
#include "engine/grammar/matcher.h"

// An engine's matchers, the last used first. Requests with equal grammars share one.
typedef struct {
  struct SharedMatcher *first;
  TokenTries *tries;  // from the first request that needs them
} Matchers;

void matchers_close(Matchers *matchers);

// All zero for a request without one.
typedef struct {
  struct SharedMatcher *shared;
  Expression state;
  uint32_t *mask;    // as BatchSequence takes it
  bool is_complete;  // nothing more may follow
} Constraint;

// Close it after a failure too.
bool constraint_open(Constraint *constraint, Matchers *matchers, const minf_model *model,
                     const minf_options *options, ReasoningStart start, int max_drafts, Error *error);
// Before its engine closes. It may be called again.
void constraint_close(Constraint *constraint);

// Takes a sampled token that does not end the text.
bool constraint_advance(Constraint *constraint, const minf_model *model, int32_t token, Error *error);

// Fills the mask for the present state, with the `endings` where the text may end, and without banned tokens.
// Fails if that leaves none.
bool constraint_update(Constraint *constraint, TokenList endings, Biases biases, Error *error);

// Keeps the sequence's drafts while they fit the format, and then adds tokens of any text that it forces, up
// to `limit` in all. Fills the mask that follows each.
void constraint_draft(const Constraint *constraint, const minf_model *model, TokenList endings,
                      Sequence *sequence, int limit);
