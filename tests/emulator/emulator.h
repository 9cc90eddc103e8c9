// Lets the shipped CUDA sources compile and run as host C++; it is included ahead of each of them. A launch
// runs one block at a time, with a fiber for each thread. That checks indexing and logic under the host's
// sanitizers, never speed or races.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#define __shared__ static
#define __launch_bounds__(...)
#define __grid_constant__
#define cudaLaunchKernelEx emulator::launch

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulator {

constexpr size_t MAX_SHARED_BYTES = 99 * 1024;

cudaError_t run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread);

template <typename... Parameters, typename... Arguments>
cudaError_t launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                   const Arguments &...arguments) {
  return run_grid(*config, [&] { kernel(arguments...); });
}

// Exactly as large as the launch asked for, and full of NaN when a block starts.
char *dynamic_shared();

// Waits for the block's running threads, and returns whether any of them passed true.
bool sync_block(bool vote);

// Waits for the whole warp, and returns what each lane offered. It stays valid until this lane's next call.
struct Offer {
  alignas(8) char bytes[32];
};
const Offer *sync_warp(const void *offer, size_t bytes);

template <typename V>
struct Gathered {
  const Offer *offers;

  V operator[](unsigned lane) const {
    V value;
    memcpy(static_cast<void *>(&value), offers[lane].bytes, sizeof value);
    return value;
  }
};

template <typename V>
Gathered<V> gather(const V &value) {
  static_assert(sizeof value <= sizeof(Offer));
  return {sync_warp(&value, sizeof value)};
}

// A copy lands only when its group is waited for, so that a missing wait shows. No source means zeros.
void queue_copy(void *destination, const void *source);
void commit_copies();
void finish_copies(size_t pending_groups);

}  // namespace emulator

using std::max;
using std::min;

inline void __syncthreads() { emulator::sync_block(false); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline void __syncwarp() { emulator::gather(0); }
inline bool __any_sync(unsigned, bool vote) {
  const auto votes = emulator::gather(vote);
  for (unsigned lane = 0; lane < 32; lane++) vote |= votes[lane];
  return vote;
}
inline int __syncthreads_or(int vote) { return emulator::sync_block(vote != 0); }

template <typename V>
V __shfl_xor_sync(unsigned, V value, int gap) {
  return emulator::gather(value)[threadIdx.x % 32 ^ gap];
}

template <typename V>
V __shfl_sync(unsigned, V value, unsigned lane) {
  return emulator::gather(value)[lane % 32];
}

template <typename V>
V __shfl_up_sync(unsigned, V value, unsigned gap) {
  const unsigned lane = threadIdx.x % 32;
  return emulator::gather(value)[lane >= gap ? lane - gap : lane];
}

template <typename V, typename U>
V atomicAdd(V *address, U value) {
  return std::exchange(*address, *address + value);
}
template <typename V>
V atomicExch(V *address, V value) {
  return std::exchange(*address, value);
}
template <typename V>
V atomicMax(V *address, V value) {
  return std::exchange(*address, max(*address, value));
}
inline unsigned atomicOr(unsigned *address, unsigned bits) {
  return std::exchange(*address, *address | bits);
}

template <typename V>
V __ldcg(const V *address) {
  return *address;
}
template <typename V>
V __ldcs(const V *address) {
  return *address;
}
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<uint64_t>(a) * b >> 32; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = static_cast<uint64_t>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}
