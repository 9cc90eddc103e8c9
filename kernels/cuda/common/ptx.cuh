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
// pdl_wait(), so until then a kernel writes nothing, and reads only weights, the Step, and keys and
// values of earlier steps.
__device__ inline void pdl_launch_dependents() {
#if BUILT_CAPABILITY >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void pdl_wait() {
#if BUILT_CAPABILITY >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Data that `streams` through L2 leaves it first, or it would push out activations and code.
__device__ inline uint64_t l2_policy(bool streams = true) {
  uint64_t first = 0, normal = 0;
#if BUILT_CAPABILITY >= 80
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
#endif
  return streams ? first : normal;
}

// 16 bytes that are read once, as their neighbours will be. DRAM is faster when asked for all of them
// together.
__device__ inline uint4 load_streaming(const void *source) {
  uint4 bits;
#if BUILT_CAPABILITY >= 80
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
#else
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
#endif
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(source), "l"(l2_policy()));
  return bits;
}

// The same for 8 bytes.
__device__ inline uint2 load_streaming_half(const void *source) {
  uint2 bits;
#if BUILT_CAPABILITY >= 80
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v2.u32 {%0, %1}, [%2], %3;"
#else
  asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
#endif
               : "=r"(bits.x), "=r"(bits.y)
               : "l"(source), "l"(l2_policy()));
  return bits;
}

// Hides where a value came from. Constant offsets from such a pointer stay offsets in the instructions, where
// the compiler would otherwise work out, and keep, a whole address for each.
template <typename T>
__device__ inline T *opaque(T *pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// Accesses under a predicate; a load that is not wanted gives zeros. An `if` around an access becomes a
// branch around all that leads to it, and no instruction is then scheduled across it.
__device__ inline void store_if(bool wanted, void *destination, uint4 bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.u32 [%1], {%2, %3, %4, %5}; }" ::"r"(
                   int{wanted}),
               "l"(destination), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
               : "memory");
}

__device__ inline void store_if(bool wanted, void *destination, uint2 bits) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3}; }" ::"r"(int{wanted}),
      "l"(destination), "r"(bits.x), "r"(bits.y)
      : "memory");
}

__device__ inline void store_if(bool wanted, void *destination, uint32_t bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.u32 [%1], %2; }" ::"r"(int{wanted}),
               "l"(destination), "r"(bits)
               : "memory");
}

__device__ inline void load_if(bool wanted, float (&out)[4], const float *source) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %4, 0; mov.b32 %0, 0; mov.b32 %1, 0; mov.b32 %2, 0; mov.b32 %3, 0;"
      "@p ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%5]; }"
      : "=f"(out[0]), "=f"(out[1]), "=f"(out[2]), "=f"(out[3])
      : "r"(int{wanted}), "l"(source));
}

__device__ inline void prefetch_line(const void *source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}

// Counts a block in, and wraps to 0 after the last of `blocks`. That one then sees all that the others wrote
// before their own call.
__device__ inline bool arrives_last(unsigned *arrivals, unsigned blocks) {
  unsigned earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(arrivals), "r"(blocks - 1)
               : "memory");
  return earlier == blocks - 1;
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// bits & mask | set, in one instruction where the compiler would take two for two constants.
__device__ inline uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(set));
  return bits;
}

// a * b + c, on pairs of bf16. Subnormals count. Before sm_80 the result must be exact.
__device__ inline uint32_t fma_bf16_pairs(uint32_t a, uint32_t b, uint32_t c) {
#if BUILT_CAPABILITY >= 80
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
#else
  const auto one = [&](int shift) {
    const auto value = [&](uint32_t pair) { return __uint_as_float(pair >> shift << 16); };
    return __float_as_uint(fmaf(value(a), value(b), value(c)));
  };
  return __byte_perm(one(0), one(16), 0x7632);
#endif
}

// (cos x, sin x), within 5e-7 for x from -pi to pi.
__device__ inline float2 fast_cos_sin(float x) { return make_float2(__cosf(x), __sinf(x)); }

// Copies 16 bytes to shared memory, or zeros without reading `source`. From sm_80, like all that follows.
__device__ inline void copy_async(void *shared, const void *source, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(source),
               "r"(valid ? 16 : 0)
               : "memory");
}

// A lane's place in shared memory, for copies with a policy for L2. Only sm_90a's code passes that on.
class CopyTarget {
 public:
  // The shuffle keeps the address in one register. Given one with a uniform part and a policy, the assembler
  // of CUDA 13.0 makes an illegal instruction.
  __device__ explicit CopyTarget(void *shared)
      : address(BUILT_FOR_HOPPER ? __shfl_sync(~0U, shared_address(shared), threadIdx.x)
                                 : shared_address(shared)) {}

  __device__ void copy_async(int offset, const void *source, bool valid, uint64_t policy) const {
#if BUILT_FOR_HOPPER
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;"
#else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
#endif
                 ::"r"(address + offset),
                 "l"(source), "r"(valid ? 16 : 0), "l"(policy)
                 : "memory");
  }

 private:
  uint32_t address;
};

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
