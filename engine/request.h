// One request: its prompt checked, room made for all its results, and the rules for when it is finished.
#pragma once

#include "engine/constraint.h"
#include "engine/embedding.h"
#include "engine/reply.h"
#include "engine/speculation.h"

typedef enum { FINISH_NONE, FINISH_STOP, FINISH_LENGTH, FINISH_CANCELLED, FINISH_ERROR } Finish;

struct minf_request {
  Sequence sequence;  // first, so that a Sequence is its request
  int result_count;   // positions from sequence.first_result on that have been scored or sampled
  int vocabulary;
  TokenList endings;      // end-of-text and stop tokens
  TokenList allowed;      // empty for all
  Constraint constraint;  // until the request finishes
  bool skips_special;
  Drafter drafter;

  // By result, where the options ask for them.
  float *logprobs;
  int32_t *ranks;
  int32_t *top_ids;  // [results, top_count]
  float *top_logprobs;
  float *distributions;  // [results, vocabulary]

  Embedding embedding;  // all zero unless it asks for one

  Reply reply;  // all zero without a tokenizer or new tokens
  size_t bytes_read;
  Finish finish;
  Error error;  // for FINISH_ERROR

  _Atomic(minf_engine *) engine;  // until the scheduler has let go of it
  atomic_bool cancel_asked;
  bool abandoned;                 // freed by its owner while it had steps in flight
  minf_request *previous, *next;  // among the engine's requests
};

// A request with nothing to compute is finished already.
minf_request *request_create(const minf_model *model, const RunnerConfig *config, Matchers *matchers,
                             const minf_options *options, const int32_t *prompt, size_t count, Error *error);
minf_request *request_create_embedding(const minf_model *model, int context, const minf_options *options,
                                       const int32_t *ids, size_t count, Error *error);
// It then needs its engine's matchers no more.
void request_finish(minf_request *request, Finish finish);
void request_destroy(minf_request *request);

// Takes the result for its next position, with that position's top tokens and distribution where it wants
// them. Returns why that finishes it, if it does.
Finish request_accept(minf_request *request, const minf_model *model, const TokenResult *result,
                      const TopToken *tops, const float *distribution);
// The same for the sum [width] of its next `rows` hidden states.
Finish request_accept_states(minf_request *request, const minf_model *model, const float *sum, int rows);
// Guesses at the tokens after its known ones, as one of so many `running` sequences.
void request_draft(minf_request *request, const minf_model *model, const Speculation *speculation,
                   int running);
