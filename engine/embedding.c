#include "engine/embedding.h"

#include <math.h>

#include "engine/base/memory.h"

bool embedding_open(Embedding *out, const minf_model *model, const minf_options *options, int tokens,
                    Error *error) {
  const SentenceRecipe *recipe = &model->recipe;
  const int width = model->config.shape.width, dimensions = option_int(options, OPTION_DIMENSIONS);
  if (dimensions > width)
    return FAIL(error, ERROR_USAGE, "dimensions is %d, but the model's embeddings have only %d", dimensions,
                width);
  if (recipe->fault.kind && option_is(options, OPTION_POOLING, "auto")) {
    return FAIL(error, recipe->fault.kind,
                "%s; to pool the hidden states in another way, give the pooling option",
                recipe->fault.message);
  }
  *out = (Embedding){.pooling = recipe->pooling, .width = dimensions ? dimensions : width};
  for (Pooling pooling = 0; pooling < POOLING_COUNT; pooling++) {
    if (option_is(options, OPTION_POOLING, pooling_name(pooling))) out->pooling = pooling;
  }
  // sentence-transformers too normalizes only what it has pooled.
  out->normalizes = option_is(options, OPTION_NORMALIZE, "auto")
                        ? recipe->normalizes && out->pooling != POOLING_NONE
                        : option_is(options, OPTION_NORMALIZE, "on");
  out->rows = out->pooling == POOLING_NONE ? tokens : 1;
  out->values = allocate(out->rows, out->width * sizeof(float), error);
  return out->values != NULL;
}

void embedding_add(Embedding *embedding, const float *sum, int earlier) {
  float *row =
      embedding->values + (embedding->pooling == POOLING_NONE ? (size_t)earlier * embedding->width : 0);
  for (int i = 0; i < embedding->width; i++) row[i] += sum[i];
}

// In lanes, which the compiler keeps in vectors.
static double length_of(const float *row, int width) {
  enum { LANES = 8 };
  double lanes[LANES] = {0}, squares = 0;
  int i = 0;
  for (; i + LANES <= width; i += LANES)
    for (int lane = 0; lane < LANES; lane++) lanes[lane] += (double)row[i + lane] * row[i + lane];
  for (; i < width; i++) squares += (double)row[i] * row[i];
  for (int lane = 0; lane < LANES; lane++) squares += lanes[lane];
  return sqrt(squares);
}

bool embedding_finish(Embedding *embedding, int states) {
  const int states_in_row = states / embedding->rows;
  float *row = embedding->values;
  for (int i = 0; i < embedding->rows; i++, row += embedding->width) {
    const double length = length_of(row, embedding->width);
    if (!isfinite(length)) return false;
    const float scale = (float)(1 / (embedding->normalizes ? fmax(length, 1e-12) : states_in_row));
    for (int j = 0; j < embedding->width; j++) row[j] *= scale;
  }
  return true;
}
