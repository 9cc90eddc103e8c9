// Equalizing a gated layer before it is quantized: each matrix's columns are scaled to equal size, and
// whatever feeds a column (a norm's gain, a row of v or of up) takes the inverse. The layer computes the same
// function, but a few large columns no longer set every row's scale (docs/accuracy.md).
#pragma once

#include "engine/base/pool.h"
#include "models/load/rows.h"

typedef enum { EQUALIZED_QKV, EQUALIZED_OUT, EQUALIZED_UP, EQUALIZED_DOWN, EQUALIZED_MATRICES } Equalized;

// Start from {0}.
typedef struct {
  float *columns[EQUALIZED_MATRICES];  // what each matrix's columns are divided by
  float *qkv_rows, *up_rows;           // and what these two's rows and biases are multiplied by
} Equalizer;

// Replaces `equalizer` with that of the layer whose sources start the list. The same bits for any pool.
bool equalize_measure(Equalizer *equalizer, const Source *sources, size_t available,
                      const ModelConfig *config, Pool *pool, Error *error);
void equalize_free(Equalizer *equalizer);

// Scales `count` outputs of one of that layer's weights, from `first`, in place.
void equalize_apply(const Equalizer *equalizer, const Join *join, int first, int count, float *values);
