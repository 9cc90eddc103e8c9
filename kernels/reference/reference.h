// What every stage means, in plain scalar double: the oracle that the back ends are tested against. A fused
// stage has no code here. It is whatever plan_expand's primitives give.
#pragma once

#include "engine/base/pool.h"
#include "kernels/backend.h"

// Nothing is ever rounded. The stages' vectors are host arrays, and whatever a matrix's type, its data is
// row-major f32 with the scales multiplied in.
typedef struct {
  PlanShape shape;
  RunnerConfig config;
  Pool *pool;
  double *buffers[BUFFER_COUNT];  // max_rows rows each, LOGITS too
  double *pages;                  // [layers, pages, keys then values, kv_heads, PAGE_TOKENS, head_size]
  int32_t *page_tokens;           // [pages, PAGE_TOKENS]
  int32_t *sampled;               // [max_sequences], which the caller sets from each sample
} Reference;

typedef struct {
  const BatchSequence *sequence;
  int position;
} RowPlace;

typedef enum { CACHED_KEY, CACHED_VALUE } Cached;

// `plan` holds no fused stage. Close the reference even if this fails.
bool reference_open(Reference *reference, const Plan *plan, const RunnerConfig *config, Pool *pool,
                    Error *error);
void reference_close(Reference *reference);

RowPlace reference_place(const Batch *batch, int row);
RowPlace reference_first_seen(const Stage *stage, RowPlace place);
size_t reference_page_elements(const PlanShape *shape);
double *reference_page(const Reference *reference, int layer, int page);
// One token's [head_size] in the cache.
double *reference_cached(const Reference *reference, int layer, Cached part, int kv_head, RowPlace place);
// A row of a buffer, as wide as `stage` sees it.
double *reference_row(const Reference *reference, const Stage *stage, Buffer buffer, int row);

// A normed value is (x - mean) * inverse_deviation * gain + bias.
typedef struct {
  double mean, inverse_deviation;
} Moments;
Moments reference_norm_moments(const Norm *norm, const double *x, int width);
double reference_normed(const Norm *norm, Moments moments, const double *x, int i);
// Heads count through the queries and on through the keys.
Norm reference_head_norm(const PlanShape *shape, const Rotary *rotary, int head);
// The one value that is rounded: late in a context, f32's rounding of an angle is part of the model.
double reference_angle(const Rotary *rotary, int position, int pair);

// Element i of a head of queries or keys, as STAGE_APPEND passes it on to a cache of `kv_type`.
double reference_turned(const double *head, int size, int i, DType kv_type);

// Runs STAGE_EMBED or a primitive.
void reference_run(const Reference *reference, const Stage *stage, const Batch *batch);

// STAGE_SAMPLE, in the steps of kernels/sampling.h, for one output whose logits are finite.
double reference_log_sum_exp(const double *logits, int count);
// Writes the true logits after the penalty to out [sampleable].
void reference_penalize(double *out, const Reference *reference, const Stage *stage, const Batch *batch,
                        int output);
// The least logit that survives the cuts. `scratch` holds `count` values.
double reference_cut(const double *logits, int count, const Sampling *sampling, double *scratch);
// What a survivor competes with, give or take a constant.
double reference_draw(const double *logits, int token, const Sampling *sampling, int position);
// The winner among logits from `least` up, or -1 if there is none.
int reference_sample(const double *logits, int count, double least, const Sampling *sampling, int position);
