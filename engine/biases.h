// A request's options that favour or forbid tokens, as the biases that a back end takes.
#pragma once

#include "engine/api/model.h"
#include "engine/scheduler.h"

// Distinct or not. Start from {0}.
typedef struct {
  int32_t *ids;
  int count;
} TokenList;

// These leave memory for the caller to free, even after a failure.

// The ids of a list option, with room for `spare` more.
bool token_list_read(TokenList *list, const minf_model *model, const minf_options *options, Option option,
                     int spare, Error *error);
// Those of "logit-bias" for a sequence whose `sampling` and `rows` are set. Only the `allowed` tokens are
// left, if there are any, and never the `banned` ones or the ids without a token.
bool biases_read(Biases *biases, const Sequence *sequence, const minf_model *model,
                 const minf_options *options, TokenList allowed, TokenList banned, Error *error);

bool token_list_has(TokenList list, int32_t id);
