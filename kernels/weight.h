// Weights on their way to a back end: read a few rows at a time, then rounded or quantized.
#pragma once

#include "engine/base/dtype.h"
#include "engine/base/error.h"

// A matrix [rows = outputs, columns = inputs] that need not exist in memory in that form.
typedef struct {
  const char *name;  // for messages
  int rows, columns;
  // Writes rows first to first + count - 1 to out [count, columns]. Several threads call it at once.
  void (*read_rows)(const void *context, int first, int count, float *out);
  const void *context;
} MatrixSource;

// A matrix as a back end holds it. Only that back end reads `data` and `scales`, and it chooses their layout.
typedef struct {
  DType type;
  int rows, columns;
  const void *data;
  const float *scales;  // [rows], for DTYPE_I8: a weight is its integer times its row's scale
} Matrix;

// Reads `count` rows into scratch [count, columns] and stores them as `type` in data [count, columns]. For
// DTYPE_I8 each row is scaled to -127..127 and its scale goes to scales [count]. Fails, naming the matrix, on
// a weight that is not finite or that `type` cannot hold.
bool matrix_encode_rows(void *data, float *scales, DType type, const MatrixSource *source, int first,
                        int count, float *scratch, Error *error);
