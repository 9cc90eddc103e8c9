// What an INT8 KV cache holds, on every device. A token's key or value for one head is head_size codes from
// -127 to 127, and an f32 scale.
//
// A few huge channels would set a key's scale, and leave the others a code or two. So STAGE_APPEND first
// turns each head of queries and keys by an orthonormal Hadamard matrix, which spreads every channel over the
// head and changes no score. BUFFER_QUERY and the pages hold the turned values, and BUFFER_GEMM may be
// overwritten.
#pragma once

#include <stdint.h>

#include "engine/base/dtype.h"

// Of one token's key, or its value, for one head.
static inline size_t kv_head_bytes(DType type, int head_size) {
  return head_size * dtype_bytes(type) + (type == DTYPE_I8 ? sizeof(float) : 0);
}

// The matrix is Sylvester's, over each run of this many elements: the largest power of two that divides a
// head.
static inline int kv_hadamard_size(int head_size) { return head_size & -head_size; }

// A head with nothing larger is stored as zeros, so that the inverse of its scale is finite.
#define KV_LEAST_VALUE 1e-30F

// Turns `count` values in place, which are whole heads.
void kv_hadamard(float *values, int count, int head_size);

// Rounds a head to `codes`, and returns their scale. That is not finite if some value is not.
float kv_quantize(int8_t *codes, const float *values, int head_size);
