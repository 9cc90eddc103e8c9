#include "kernels/weight.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

// Compared as integers, which vectorises and ranks NaN above infinity.
float largest_magnitude(const float *values, int count) {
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

static float with_bits(float value, uint32_t added, uint32_t kept) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits + added) & kept;
  memcpy(&value, &bits, sizeof value);
  return value;
}

uint32_t int4_scale_and_zero(const Int4Group *group) {
  uint32_t bits = 0;
  memcpy(&bits, &group->scale, sizeof bits);
  return bits | group->zero;
}

// The codes span the group's values and 0. The scale is rounded up to bf16, so that a GPU holds it exactly.
static void quantize_group(Int4Group *out, const float *restrict values) {
  enum { LANES = 4 };
  float lows[LANES] = {0}, highs[LANES] = {0}, low = 0, high = 0;
  for (const float *some = values; some < values + INT4_GROUP; some += LANES) {
    for (int i = 0; i < LANES; i++) {
      lows[i] = some[i] < lows[i] ? some[i] : lows[i];
      highs[i] = some[i] > highs[i] ? some[i] : highs[i];
    }
  }
  for (int i = 0; i < LANES; i++) {
    low = lows[i] < low ? lows[i] : low;
    high = highs[i] > high ? highs[i] : high;
  }
  out->scale = with_bits(high / 15 - low / 15 + FLT_MIN, 0xFFFF, 0xFFFF0000);
  const float inverse = 1 / out->scale;
  out->zero = (uint8_t)(0.5F - low * inverse * INT4_ZERO_STEPS);
  const float rounding_zero = (float)out->zero / INT4_ZERO_STEPS + 0.5F;
  for (int i = 0; i < INT4_GROUP; i++) out->codes[i] = (uint8_t)(values[i] * inverse + rounding_zero);
}

static void quantize_groups(Int4Group *out, const float *row, int columns) {
  for (; columns >= INT4_GROUP; columns -= INT4_GROUP, row += INT4_GROUP) quantize_group(out++, row);
  float last[INT4_GROUP] = {0};
  if (columns > 0) quantize_group(out, memcpy(last, row, columns * sizeof *row));
}

// Returns the row's scale, which is not finite if a group's is not.
static float take_row_scale(Int4Group *groups, int count) {
  float most = FLT_MIN;
  for (int i = 0; i < count; i++) most = fabsf(groups[i].scale) > most ? fabsf(groups[i].scale) : most;
  const float scale = with_bits(most, 0x007FFFFF, 0x7F800000);
  for (int i = 0; i < count; i++) {
    if (isnan(groups[i].scale)) return NAN;
    const float share = groups[i].scale / scale;
    groups[i].scale =
        fabsf(share) < 0x1p-40F ? 0 : with_bits(share, 0x80, 0xFFFFFF00);  // subnormals are slow
  }
  return scale;
}

static bool report_not_finite(const MatrixSource *source, Error *error) {
  return FAIL(error, ERROR_NUMERIC, "tensor %s holds a NaN or an infinity; the checkpoint is damaged",
              source->name);
}

static bool encode_int4(Int4Group *groups, float *scales, const MatrixSource *source, int first, int count,
                        float *row, Error *error) {
  const int columns = source->columns;
  if (source->read_groups) {
    source->read_groups(source->context, first, count, groups);
  } else {
    source->read_rows(source->context, first, count, row);
  }
  for (int i = 0; i < count; i++, row += columns, groups += int4_groups(columns)) {
    if (!source->read_groups) {
      if (!isfinite(largest_magnitude(row, columns))) return report_not_finite(source, error);
      quantize_groups(groups, row, columns);
    }
    scales[i] = take_row_scale(groups, int4_groups(columns));
    if (!isfinite(scales[i])) return report_not_finite(source, error);
  }
  return true;
}

bool matrix_encode_rows(void *data, float *scales, WeightFormat format, const MatrixSource *source, int first,
                        int count, float *scratch, Error *error) {
  const DType type = format.type;
  const int columns = source->columns;
  if (format.group != weight_format(type).group)
    return FAIL(error, ERROR_UNSUPPORTED, "%s weights have no groups of %d", dtype_name(type), format.group);
  if (type == DTYPE_I4) return encode_int4(data, scales, source, first, count, scratch, error);
  if (type == DTYPE_I8 && source->read_int8) {
    for (int i = 0; i < count; i++)
      scales[i] = source->read_int8(source->context, first + i, (int8_t *)data + (size_t)i * columns);
    return true;
  }
  const float limit = type == DTYPE_F16 ? 65504.0F : type == DTYPE_BF16 ? 0x1.FEp127F : FLT_MAX;
  source->read_rows(source->context, first, count, scratch);
  for (int i = 0; i < count; i++) {
    float *row = scratch + (size_t)i * columns;
    const float largest = largest_magnitude(row, columns);
    if (!isfinite(largest)) return report_not_finite(source, error);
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
