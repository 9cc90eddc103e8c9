// Every PTX instruction that the portable kernels use, wrapped once. The host emulator replaces this file.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

// What the code being compiled may use. A kernel's body is left out where it cannot run.
#if !defined(__CUDA_ARCH__)
#define BUILT_CAPABILITY 0
#else
#define BUILT_CAPABILITY (__CUDA_ARCH__ / 10)
#endif
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define BUILT_FOR_HOPPER 1
#else
#define BUILT_FOR_HOPPER 0
#endif

// Aligned for the 128-byte swizzle, whose pattern repeats every 1,024 bytes.
__device__ inline char *dynamic_shared() {
  extern __shared__ __align__(1024) char shared_bytes[];
  return shared_bytes;
}

__device__ inline uint32_t shared_address(const void *pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Programmatic dependent launch. Any number of a step's earlier kernels may still be running before
// wait_for_inputs(), so until then a kernel writes nothing, and reads only weights, the Step, and keys and
// values of earlier steps.
__device__ inline void start_next_kernel() {
#if BUILT_CAPABILITY >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void wait_for_inputs() {
#if BUILT_CAPABILITY >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// 16 bytes that are read once.
__device__ inline uint4 load_streaming(const void *source) {
  uint4 bits;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(source));
  return bits;
}

__device__ inline void prefetch_line(const void *source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}

// `source` and `bytes` are multiples of 16.
__device__ inline void prefetch_range(const void *source, uint32_t bytes) {
#if BUILT_CAPABILITY >= 90
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
#endif
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Copies 16 bytes to shared memory, or zeros without reading `source`. From sm_80, like all that follows.
__device__ inline void copy_async(void *shared, const void *source, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(source),
               "r"(valid ? 16 : 0)
               : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING_GROUPS>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING_GROUPS) : "memory");
}

// Four 8 x 8 matrices of 16-bit values. Lane i points at row i % 8 of matrix i / 8.
template <bool TRANSPOSE>
__device__ inline void load_matrices(uint32_t (&out)[4], const void *shared_row) {
#define LDMATRIX(modifier)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])                    \
               : "r"(shared_address(shared_row))                                           \
               : "memory")
  if constexpr (TRANSPOSE) {
    LDMATRIX(".trans");
  } else {
    LDMATRIX("");
  }
#undef LDMATRIX
}

// sums [16, 8] += a [16, 16] x b [16, 8]. With g = lane / 4 and t = lane % 4, a lane holds
//   a:    rows g, g + 8, g, g + 8 at depths 2t, 2t, 2t + 8, 2t + 8, each with the next depth
//   b:    column g at depths 2t and 2t + 8, each with the next
//   sums: row g at columns 2t and 2t + 1, then row g + 8
template <typename T>
__device__ inline void mma(float *sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, half>) {
    MMA("f16");
  } else {
    MMA("bf16");
  }
#undef MMA
}
