// Levelling the head before it is rounded: each column is centred and scaled to an RMS of 1. Otherwise
// rounding swamps GPT-2's nearly constant columns, which meet its largest inputs (docs/accuracy.md).
#pragma once

#include "engine/base/pool.h"
#include "models/load/rows.h"

// Host vectors of the head's width, in one allocation that starts at `mean`.
typedef struct {
  float *mean, *scale;
  float *shift;    // mean / scale
  float *inverse;  // 1 / scale
} Levelling;

// Whether storing a head of type `from` as `to` loses mantissa bits.
bool level_is_needed(DType from, DType to);

// Takes means and scales from the first `rows` rows, those that have a token. The same bits for any pool.
bool level_measure(Levelling *out, const Source *head, int rows, Pool *pool, Error *error);

// values [count, columns] become (values - mean) / scale.
void level_rows(const Levelling *levelling, float *values, int count, int columns);
