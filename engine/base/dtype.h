// The number formats that weights, activations and the KV cache are held in.
#pragma once

#include <stddef.h>

typedef enum { DTYPE_F32, DTYPE_F16, DTYPE_BF16, DTYPE_I8, DTYPE_I4 } DType;

// DTYPE_I4 exists only in groups (kernels/weight.h), so of the functions here only dtype_name takes it.
static inline size_t dtype_bytes(DType type) { return type == DTYPE_F32 ? 4 : type == DTYPE_I8 ? 1 : 2; }

// "f32", "f16", "bf16", "int8" or "int4".
const char *dtype_name(DType type);

// Exact. `values` needs no alignment, so it may point into a mapped file.
void dtype_to_f32(float *out, const void *values, DType type, size_t count);

// Rounds to nearest, ties to even. NaN stays NaN, and what is too large for f16 becomes infinite. For
// DTYPE_I8 the values must lie within -127 to 127. `out` needs no alignment.
void dtype_from_f32(void *out, DType type, const float *values, size_t count);
