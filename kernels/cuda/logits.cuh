// Sweeping a row of logits with one block, for the kernels that choose and score tokens.
#pragma once

#include "kernels/cuda/kernels.cuh"

constexpr int LOGITS_THREADS = 1024;

// Fills op.adjusted, for the outputs that choose with a penalty or a bias.
void adjust_logits(Queue &queue, const Choose &op);

// Calls visit(logit, token) for tokens below `count`, with several loads in flight. A thread sees rising ids.
template <typename Visit>
__device__ inline void sweep_logits(const float *logits, int count, Visit visit) {
  constexpr int IN_FLIGHT = 7, APART = 4 * LOGITS_THREADS;
  for (int first = threadIdx.x * 4; first < count; first += IN_FLIGHT * APART) {
    float fours[IN_FLIGHT][4];
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++)
      load_floats<4>(fours[i], logits + (first + i * APART < count ? first + i * APART : 0));
    UNROLL
    for (int i = 0; i < IN_FLIGHT * 4; i++) {
      const int token = first + i / 4 * APART + i % 4;
      if (token < count) visit(fours[i / 4][i % 4], token);
    }
  }
}

// The largest value, and the lowest token among equals.
struct Best {
  float value = -INFINITY;
  int token = INT32_MAX;

  // For tokens that come in rising order.
  __device__ void offer_next(float other, int other_token) {
    if (other > value) value = other, token = other_token;
  }

  // Ordered as the values are, and never 0.
  __device__ unsigned long long key() const {
    const uint32_t bits = same_bits<uint32_t>(value + 0.F);  // -0 and 0 are equal
    const uint32_t ordered = bits >> 31 ? ~bits : bits | 1U << 31;
    return static_cast<unsigned long long>(ordered) << 32 | (INT32_MAX - token);
  }

  __device__ Best of_block() const { return from_key(reduce_block(key(), 0ULL, Max{})); }

  __device__ static Best from_key(unsigned long long key) {
    const uint32_t top = key >> 32;
    return {same_bits<float>(top >> 31 ? top & ~(1U << 31) : ~top),
            INT32_MAX - static_cast<int>(key & INT32_MAX)};
  }
};

// Stays 0 while every value is finite, for one instruction each.
struct FiniteCheck {
  float poison = 0;

  __device__ void see(float value) { poison = fmaf(value, 0, poison); }
  __device__ bool passed_in_block() const { return !__syncthreads_or(poison != 0); }
};
