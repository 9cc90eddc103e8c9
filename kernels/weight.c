#include "kernels/weight.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

// Compared as integers, which vectorises and ranks NaN above infinity.
static float largest_magnitude(const float *values, int count) {
  int32_t most = 0;
  for (int i = 0; i < count; i++) {
    int32_t bits = 0;
    memcpy(&bits, &values[i], sizeof bits);
    bits &= INT32_MAX;
    most = bits > most ? bits : most;
  }
  float magnitude = 0;
  memcpy(&magnitude, &most, sizeof magnitude);
  return magnitude;
}

bool matrix_encode_rows(void *data, float *scales, WeightFormat format, const MatrixSource *source, int first,
                        int count, float *scratch, Error *error) {
  const DType type = format.type;
  const int columns = source->columns;
  if (format.group != 0)
    return FAIL(error, ERROR_UNSUPPORTED, "%s weights have no groups of %d", dtype_name(type), format.group);
  const float limit = type == DTYPE_F16 ? 65504.0F : type == DTYPE_BF16 ? 0x1.FEp127F : FLT_MAX;
  source->read_rows(source->context, first, count, scratch);
  for (int i = 0; i < count; i++) {
    float *row = scratch + (size_t)i * columns;
    const float largest = largest_magnitude(row, columns);
    if (!isfinite(largest)) {
      return FAIL(error, ERROR_NUMERIC, "tensor %s holds a NaN or an infinity; the checkpoint is damaged",
                  source->name);
    }
    if (largest > limit) {
      return FAIL(error, ERROR_NUMERIC, "tensor %s holds a weight too large for %s; load it with dtype f32",
                  source->name, dtype_name(type));
    }
    if (type == DTYPE_I8) {
      scales[i] = fmaxf(largest / 127, FLT_MIN);  // a zero or denormal row keeps a finite inverse
      const float inverse = 1 / scales[i];
      for (int j = 0; j < columns; j++) row[j] *= inverse;
    }
    dtype_from_f32((char *)data + i * weight_row_bytes(format, columns), type, row, columns);
  }
  return true;
}
