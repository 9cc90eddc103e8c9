// Host forms of the PTX wrappers, found ahead of the real header. They act as an sm_89 card does.
#pragma once

#include "tests/emulator/emulator.h"

#define BUILT_CAPABILITY 89
#define BUILT_FOR_HOPPER 0

using emulator::commit_copies;
using emulator::dynamic_shared;

inline void pdl_launch_dependents() {}
inline void pdl_wait() {}
inline void prefetch_line(const void *) {}

inline uint4 load_streaming(const void *source) { return *static_cast<const uint4 *>(source); }
inline uint2 load_streaming_half(const void *source) { return *static_cast<const uint2 *>(source); }
template <typename Bits>
void store_if(bool wanted, void *destination, Bits bits) {
  if (wanted) *static_cast<Bits *>(destination) = bits;
}
inline bool arrives_last(unsigned *arrivals, unsigned blocks) {
  return (*arrivals = (*arrivals + 1) % blocks) == 0;
}
inline void load_if(bool wanted, float (&out)[4], const float *source) {
  const float4 four = wanted ? *reinterpret_cast<const float4 *>(source) : float4{};
  memcpy(out, &four, sizeof four);
}
template <typename T>
T *opaque(T *pointer) {
  return pointer;
}
inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) { return (bits & mask) | set; }
inline uint32_t fma_bf16_pairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto one = [&](int shift) -> uint32_t {
    const auto value = [&](uint32_t pair) {
      return float{nv_bfloat16{__nv_bfloat16_raw{uint16_t(pair >> shift)}}};
    };
    return __nv_bfloat16_raw(nv_bfloat16{value(a) * value(b) + value(c)}).x;
  };
  return one(0) | one(16) << 16;
}
inline float2 fast_cos_sin(float x) { return {cosf(x), sinf(x)}; }

inline void copy_async(void *shared, const void *source, bool valid) {
  emulator::queue_copy(shared, valid ? source : nullptr);
}

inline uint64_t l2_policy(bool = true) { return 0; }

struct CopyTarget {
  char *shared;

  explicit CopyTarget(char *place) : shared(place) {}
  void copy_async(int offset, const void *source, bool valid, uint64_t) const {
    ::copy_async(shared + offset, source, valid);
  }
};

template <int PENDING_GROUPS>
void wait_for_copies() {
  emulator::finish_copies(PENDING_GROUPS);
}

template <bool TRANSPOSE>
void load_matrices(uint32_t (&out)[4], const void *shared_row) {
  struct Row {
    uint16_t at[8];
  } mine;
  const uint4 bits = *static_cast<const uint4 *>(shared_row);
  memcpy(&mine, &bits, sizeof mine);
  const auto rows = emulator::gather(mine);
  const unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (unsigned matrix = 0; matrix < 4; matrix++) {
    const auto at = [&](unsigned i) -> uint32_t {
      return TRANSPOSE ? rows[matrix * 8 + 2 * t + i].at[g] : rows[matrix * 8 + g].at[2 * t + i];
    };
    out[matrix] = at(0) | at(1) << 16;
  }
}

namespace emulator {
void mma(float *sums, const uint32_t (&operands)[6], bool bf16);
}

template <typename T>
void mma(float *sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::mma(sums, {a[0], a[1], a[2], a[3], b0, b1}, std::is_same_v<T, nv_bfloat16>);
}
