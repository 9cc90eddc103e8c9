// Finding the largest logit of a row, for the sampling kernels and the head's GEMM.
#pragma once

#include "kernels/cuda/common/numbers.cuh"

// The largest value, and the lowest token among equals.
struct Best {
  float value = -INFINITY;
  int token = INT32_MAX;

  // For tokens that come in rising order.
  __device__ void offer_next(float other, int other_token) {
    if (other > value) *this = {other, other_token};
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

constexpr unsigned long long NOT_FINITE_KEY = ~0ULL;

// A thread's part of one row of logits.
struct Argmax {
  Best best;
  FiniteCheck check;

  // For tokens that come in rising order.
  __device__ void see(float logit, int token, int sampleable, int vocabulary) {
    if (token < sampleable) best.offer_next(logit, token);
    if (token < vocabulary) check.see(logit);
  }

  __device__ unsigned long long key() const { return check.poison == 0 ? best.key() : NOT_FINITE_KEY; }

  // The whole warp calls it. Of LANES neighbours that share a row, only those that may win send their key.
  template <int LANES>
  __device__ void send(bool wanted, unsigned long long *row_key) const {
    const float top = reduce_lanes<LANES>(best.value, Max{});
    if (wanted && (best.value == top || check.poison != 0)) atomicMax(row_key, key());
  }
};
