// Weights on their way to a back end: read a few rows at a time, then rounded or quantized.
#pragma once

#include <stdint.h>

#include "engine/base/dtype.h"
#include "engine/base/error.h"

enum { INT4_GROUP = 32, INT4_ZERO_STEPS = 8 };

// Neighbours in a row of 4-bit weights. Each stands for scale * (code - zero / INT4_ZERO_STEPS). With the
// zero point in eighths, that difference is exact in bf16.
typedef struct {
  float scale;
  uint8_t zero;               // 0 to 16 * INT4_ZERO_STEPS
  uint8_t codes[INT4_GROUP];  // 0 to 15
} Int4Group;

// How back ends store the rest of an encoded group: its zero point takes the place of its scale's lowest
// byte.
uint32_t int4_scale_and_zero(const Int4Group *group);

static inline int int4_groups(int columns) { return (columns + INT4_GROUP - 1) / INT4_GROUP; }

// A matrix [rows = outputs, columns = inputs] that need not exist in memory in that form.
typedef struct {
  const char *name;  // for messages
  int rows, columns;
  // Writes rows first to first + count - 1 to out [count, columns]. Several threads call it at once.
  void (*read_rows)(const void *context, int first, int count, float *out);
  const void *context;
  // Optional, for a matrix that comes in 4 bits: as read_rows, to out [count, int4_groups(columns)].
  void (*read_groups)(const void *context, int first, int count, Int4Group *out);
  // Optional, for one that comes in INT8: one row to out [columns]. Returns the row's scale.
  float (*read_int8)(const void *context, int row, int8_t *out);
} MatrixSource;

// How a matrix is stored. A quantized weight is also multiplied by the scale of its row. An embedding table
// or a head is never DTYPE_I4.
typedef struct {
  DType type;
  int group;  // neighbours in a row with a scale of their own, or 0
} WeightFormat;

static inline WeightFormat weight_format(DType type) {
  const WeightFormat format = {type, type == DTYPE_I4 ? INT4_GROUP : 0};
  return format;
}

static inline bool weight_is_quantized(WeightFormat format) { return format.type >= DTYPE_I8; }

// As a back end stores it, without the row's scale.
static inline size_t weight_row_bytes(WeightFormat format, int columns) {
  return format.type == DTYPE_I4 ? int4_groups(columns) * (INT4_GROUP / 2 + sizeof(uint32_t))
                                 : (size_t)columns * dtype_bytes(format.type);
}

// As matrix_encode_rows gives it.
static inline size_t weight_encoded_bytes(WeightFormat format, int columns) {
  return format.type == DTYPE_I4 ? int4_groups(columns) * sizeof(Int4Group)
                                 : weight_row_bytes(format, columns);
}

// A matrix as a back end holds it. Only that back end reads `data` and `scales`, and it chooses their layout.
typedef struct {
  WeightFormat format;
  int rows, columns;
  const void *data;
  const float *scales;  // [rows], if it is quantized
} Matrix;

// It is not finite if some value is not.
float largest_magnitude(const float *values, int count);

// Reads `count` rows into scratch [count, columns] and stores them in `format` in data [count, columns], with
// a quantized row's scale in scales [count]. DTYPE_I8 spans -127 to 127. For DTYPE_I4, data is Int4Group
// [count, int4_groups(columns)], and a row's scale is the power of two that keeps its groups' at most 1.
// Fails, naming the matrix, on a weight that is not finite or that the format cannot hold.
bool matrix_encode_rows(void *data, float *scales, WeightFormat format, const MatrixSource *source, int first,
                        int count, float *scratch, Error *error);
