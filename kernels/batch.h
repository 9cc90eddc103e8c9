// One step of the model: a ragged batch of sequences over a paged KV cache. Prefill, chunked prefill and
// decode differ only in tokens per sequence. The engine owns page numbers; a back end owns their bytes.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "kernels/sampling.h"

enum {
  PAGE_TOKENS = 64,  // one tile of flash attention
  MAX_TOP_TOKENS = 20,
  MAX_BIASES = 1280,
  MAX_DRAFTS = 15,         // of one sequence in a step
  MAX_STEP_DRAFTS = 1024,  // of all of them

  // In Batch.tokens.
  TOKEN_SAMPLED = -1,  // what was last sampled for this slot, which the host may not know yet
  TOKEN_LOOKUP = -3,   // for all of a sequence's drafts: those that kernels/lookup.h finds
  // In BatchOutput.target.
  TARGET_SAMPLE = -1,  // sample a token by the sequence's Sampling
  // In TokenResult.token.
  TOKEN_NOT_FINITE = -2,  // a logit was NaN or infinite. TOKEN_SAMPLED then stands for id 0
  TOKEN_REJECTED = -4,    // this row's draft, or an earlier one, was not the sampled token
};

// Sequences take the batch's rows in order. They may share whole pages that earlier steps filled.
//
// With drafts, every row of a sequence samples, and all rows but the first hold guesses. A draft is accepted
// while it equals the token that the row before it sampled. The last token that is not rejected counts as the
// slot's last sampled one. Only a runner with several steps in flight meets `follows` and TOKEN_LOOKUP.
typedef struct {
  int32_t slot;      // below max_sequences, and the same from step to step
  int32_t position;  // of its first row; the pages hold all earlier positions
  int32_t rows;      // at least 1
  int32_t drafts;    // 0, or rows - 1
  // It starts after the last accepted row of the slot's previous step, which had drafts or followed too.
  // `position` is then only the most that this can be, and the first token is TOKEN_SAMPLED.
  bool follows;
  const int32_t *pages;  // enough for position + rows tokens. A page may hold anything past them, NaN too
  Sampling sampling;
  const TokenBias *biases;  // [sampling.bias_count]: at most MAX_BIASES, for distinct ids of the vocabulary
  // [1 + drafts, mask_words], if sampling.masked. Each allows some sampleable id that no bias bans.
  const uint32_t *mask;
} BatchSequence;

// That of the row at `position`, which samples.
static inline const uint32_t *batch_mask(const BatchSequence *sequence, int position, int vocabulary) {
  return sequence->mask +
         (int64_t)(sequence->drafts ? position - sequence->position : 0) * mask_words(vocabulary);
}

// A row whose logits are wanted. Outputs are sorted by row. Without drafts, only a sequence's last row
// samples.
typedef struct {
  int32_t row, sequence;
  int32_t target;  // the token to score, or TARGET_SAMPLE
} BatchOutput;

// Consecutive rows whose last hidden states, the output of the plan's final norm, are wanted as one sum.
typedef struct {
  int32_t row, rows;
} BatchSpan;

typedef struct {
  int sequence_count, row_count, output_count;  // output_count may be 0, and at most row_count
  const BatchSequence *sequences;
  const int32_t *tokens;  // [row_count]
  const BatchOutput *outputs;
  bool scored;    // fill logprob and rank. Needed for any target, top_count or distributions
  int top_count;  // at most MAX_TOP_TOKENS and the vocabulary
  // Host [output_count, vocabulary] log-probabilities, or NULL. The step owns them from submit to collect.
  float *distributions;
  int span_count;  // at most runner_token_rows, and 0 until the runner has had reserve_spans
  const BatchSpan *spans;
} Batch;

// Log-probabilities are the model's own: before penalty, temperature and cuts, over the whole vocabulary.
typedef struct {
  int32_t token;  // the sampled token, the target, TOKEN_NOT_FINITE or TOKEN_REJECTED
  float logprob;
  int32_t rank;  // 1 + the number of tokens with a larger logit
} TokenResult;

// Listed from the likeliest down, the lower id first among equals.
typedef struct {
  int32_t token;
  float logprob;
} TopToken;
