// The epilogues that need a whole head of a finished QKV GEMM, for one warp: the head's norm, RoPE, and the
// append to a cache, which may be INT8.
#pragma once

#include "kernels/cuda/launchers.cuh"

// Lane l's pair i is elements 64i + 2l and the next, or zeros past the head.
template <int PAIRS>
__device__ inline void hadamard(float (&pairs)[PAIRS][2], int size) {
  const auto butterfly = [](float &a, float &b) {
    const float sum = a + b;
    b = a - b;
    a = sum;
  };
  const float scale = rsqrtf(size);
  UNROLL
  for (float(&pair)[2] : pairs) {
    pair[0] *= scale;
    pair[1] *= scale;
    butterfly(pair[0], pair[1]);
  }
  for (int gap = 1; gap < 32 && 2 * gap < size; gap *= 2) {
    UNROLL
    for (int i = 0; i < 2 * PAIRS; i++) {
      float &x = pairs[i / 2][i % 2];
      x = __shfl_xor_sync(ALL_LANES, x, gap) + (threadIdx.x & gap ? -x : x);
    }
  }
  UNROLL
  for (int gap = 1; gap < PAIRS; gap *= 2) {
    UNROLL
    for (int i = 0; i < 2 * PAIRS; i++) {
      if (64 * gap < size && (i / 2 & gap) == 0) butterfly(pairs[i / 2][i % 2], pairs[i / 2 | gap][i % 2]);
    }
  }
}

// As kv_quantize, into Int8. Returns the scale that goes with that type.
template <int PAIRS>
__device__ inline float quantize(Int8 *out, const float (&pairs)[PAIRS][2], int size) {
  int most = 0;
  UNROLL
  for (int i = 0; i < 2 * PAIRS; i++) most = max(most, same_bits<int>(pairs[i / 2][i % 2]) & INT32_MAX);
  const float largest = same_bits<float>(reduce_lanes(most, Max{}));
  const float inverse = largest > KV_LEAST_VALUE ? 127 / largest : 0;
  // The sum leaves the nearest integer, plus 128, in its lowest byte.
  const auto code = [&](float x) {
    return Int8{uint8_t(same_bits<uint32_t>(fmaf(x, inverse, 0x1.8p23F + 128)))};
  };
  UNROLL
  for (int i = 0; i < PAIRS; i++) {
    const int at = 64 * i + threadIdx.x % 32 * 2;
    if (at < size) *reinterpret_cast<Pack<Int8, 2> *>(out + at) = {{code(pairs[i][0]), code(pairs[i][1])}};
  }
  return largest * (128.0F / 127);
}

// `head` counts the query heads, then the keys and the values. A lane holds PAIRS pairs, and reads the rest
// of a wider head twice, which cannot be one that QUANTIZES. It includes the PDL wait.
template <typename T, bool QUANTIZES, int PAIRS>
__device__ inline void finish_head(const Attention &op, int row, int head) {
  const Rotary &rotary = op.rotary;
  const int size = op.cache.head_size, kv_head = head - op.heads, first = threadIdx.x % 32 * 2;
  const bool is_query = kv_head < 0, is_value = kv_head >= op.cache.kv_heads;
  const float *gain = is_value ? nullptr : is_query ? rotary.query_gain : rotary.key_gain;
  float *in = op.sums_of(row, head);
  const int place = op.step.places[row];
  const size_t in_cache = op.cache.offset(place) + kv_head * op.cache.head_elements();
  T *out = is_query ? static_cast<T *>(op.query) + op.vector_at(row, head)
                    : static_cast<T *>(op.cache.data) + in_cache;
  const float position = op.step.rows[row].position;

  struct Factors {
    float gain[2];
    float2 cos_sin;
  };
  const auto factors_at = [&](int at) {
    Factors factors = {{1, 1}, make_float2(1, 0)};
    if (gain && at < size) {
      factors.gain[0] = gain[at];
      factors.gain[1] = gain[at + 1];
    }
    if (rotary.frequencies && !is_value && at < size)
      factors.cos_sin = rotation(position * rotary.frequencies[at / 2]);
    return factors;
  };
  Factors held[PAIRS];
  UNROLL
  for (int i = 0; i < PAIRS; i++) held[i] = factors_at(first + 64 * i);
  EarlyLoads early;
  early.hold(held, out);
  early.finish(op.sink);
  pdl_wait();

  float pairs[PAIRS][2] = {}, squares = 0;
  UNROLL
  for (int i = 0; i < PAIRS; i++) {
    if (first + 64 * i < size) load_floats<2>(pairs[i], in + first + 64 * i);
    squares += pairs[i][0] * pairs[i][0] + pairs[i][1] * pairs[i][1];
  }
  for (int at = first + 64 * PAIRS; !QUANTIZES && at < size; at += 64)
    squares += in[at] * in[at] + in[at + 1] * in[at + 1];
  const float scale = gain ? rsqrtf(reduce_lanes(squares) * fast_reciprocal(size) + rotary.epsilon) : 1;
  const auto finish = [&](int at, float *pair, const Factors &factors) {
    pair[0] *= scale * factors.gain[0];
    pair[1] *= scale * factors.gain[1];
    rotate_pair(pair, factors.cos_sin);
    if (!QUANTIZES) op.query ? store_floats<2>(out + at, pair) : store_floats<2>(in + at, pair);
  };
  UNROLL
  for (int i = 0; i < PAIRS; i++) {
    if (first + 64 * i < size) finish(first + 64 * i, pairs[i], held[i]);
  }
  for (int at = first + 64 * PAIRS; !QUANTIZES && at < size; at += 64) {
    load_floats<2>(pairs[0], in + at);
    finish(at, pairs[0], factors_at(at));
  }
  if constexpr (QUANTIZES) {
    if (!is_value) hadamard(pairs, size & -size);  // kv_hadamard_size
    if (is_query) {
      UNROLL
      for (int i = 0; i < PAIRS; i++) {
        if (first + 64 * i < size) store_floats<2>(out + first + 64 * i, pairs[i]);
      }
      return;
    }
    const float head_scale = quantize(static_cast<Int8 *>(op.cache.data) + in_cache, pairs, size);
    if (first == 0)
      static_cast<float *>(op.scales.data)[op.scales.offset(place) + kv_head * PAGE_TOKENS] = head_scale;
  }
}
