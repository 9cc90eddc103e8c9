// A text's embedding, made from the sums of hidden states that its steps give.
#pragma once

#include "engine/api/model.h"

typedef struct {
  Pooling pooling;
  bool normalizes;
  int rows, width;  // the first so many of the model's dimensions
  float *values;    // [rows, width], for the owner to free
} Embedding;

// By the options of scope "embedding", and the checkpoint's defaults for them.
bool embedding_open(Embedding *out, const minf_model *model, const minf_options *options, int tokens,
                    Error *error);

// `earlier` hidden states have come before this sum.
void embedding_add(Embedding *embedding, const float *sum, int earlier);

// Once all `states` have come. False if a value is not finite.
bool embedding_finish(Embedding *embedding, int states);
