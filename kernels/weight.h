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

// How a matrix is stored. An integer weight stands for itself times the scale of its group.
typedef struct {
  DType type;
  int group;  // neighbours in a row that share a scale; 0 for the whole row, which is all that INT8 takes
} WeightFormat;

static inline bool weight_is_quantized(WeightFormat format) { return format.type == DTYPE_I8; }

// Without its scales.
static inline size_t weight_row_bytes(WeightFormat format, int columns) {
  return (size_t)columns * dtype_bytes(format.type);
}

// A matrix as a back end holds it. Only that back end reads `data` and `scales`, and it chooses their layout.
typedef struct {
  WeightFormat format;
  int rows, columns;
  const void *data;
  const float *scales;  // [rows], if it is quantized
} Matrix;

// Reads `count` rows into scratch [count, columns] and stores them in `format` in data [count, columns]. For
// DTYPE_I8 each row is scaled to -127..127 and its scale goes to scales [count]. Fails, naming the matrix, on
// a weight that is not finite or that the format cannot hold.
bool matrix_encode_rows(void *data, float *scales, WeightFormat format, const MatrixSource *source, int first,
                        int count, float *scratch, Error *error);
