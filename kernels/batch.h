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
  TOKEN_SAMPLED =
      -1,  // in Batch.tokens: what was last sampled for this slot, which the host may not know yet
  TARGET_SAMPLE = -1,  // in BatchOutput.target: sample a token by the sequence's Sampling
  TOKEN_NOT_FINITE =
      -2,  // in TokenResult.token: a logit was NaN or infinite. TOKEN_SAMPLED then stands for id 0
};

// Sequences take the batch's rows in order. They may share whole pages that earlier steps filled.
typedef struct {
  int32_t slot;          // below max_sequences, and the same from step to step
  int32_t position;      // of its first row; the pages hold all earlier positions
  int32_t rows;          // at least 1
  const int32_t *pages;  // enough for position + rows tokens. A page may hold anything past them, NaN too
  Sampling sampling;
  const TokenBias *biases;  // [sampling.bias_count]: at most MAX_BIASES, for distinct ids of the vocabulary
  const uint32_t *mask;  // [mask_words], if sampling.masked: it allows some sampleable id that no bias bans
} BatchSequence;

// A row whose logits are wanted. Outputs are sorted by row, and only a sequence's last row may sample.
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
  int32_t token;  // the sampled token, the target, or TOKEN_NOT_FINITE
  float logprob;
  int32_t rank;  // 1 + the number of tokens with a larger logit
} TokenResult;

// Listed from the likeliest down, the lower id first among equals.
typedef struct {
  int32_t token;
  float logprob;
} TopToken;
