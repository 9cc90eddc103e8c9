// AVX-512 with VNNI, whose dot product takes one side unsigned: the weights, stored plus 128.
#include <immintrin.h>
#include <stdint.h>

enum { LANES = 16, REGISTERS = 32, TILE_ROWS = 12, PANEL_VECTORS = 2, SLICES = 4, PREFETCH_BYTES = 512 };
enum { DOT_DEPTH = 4, INT8_OFFSET = 128, QUANTUM_LIMIT = 127, QUANTUM_BLOCK = 32 };
typedef int8_t Quantum;

#include "kernels/cpu/ops/vector.h"

INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vec vec_max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
INLINE Ints ints_max(Ints a, Ints b) { return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE float vec_sum(Vec x) { return _mm512_reduce_add_ps(x); }
INLINE float vec_largest(Vec x) { return _mm512_reduce_max_ps(x); }
INLINE Vec vec_load_f16(const void *values) { return _mm512_cvtph_ps(_mm256_loadu_si256(values)); }
INLINE Vec vec_load_i8(const void *values) {
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(values)));
}
INLINE Vec vec_load_bf16(const void *values) {
  return (Vec)((Bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(values)) << 16);
}
INLINE void vec_store_quanta(Quantum *out, Ints values) {
  _mm_storeu_si128((void *)out, _mm512_cvtepi32_epi8((__m512i)values));
}
INLINE Ints vec_load_int8(const void *weights) { return (Ints)_mm512_loadu_si512(weights); }

// gcc 12 copies the sums to another register and back around the intrinsic.
INLINE Ints vec_dot(Ints sums, Ints weights, Ints inputs) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(inputs));
  return sums;
}

INLINE Ints vec_dot_codes(Ints sums, Ints codes, Ints inputs) { return vec_dot(sums, codes, inputs); }
INLINE Ints vec_code_sums(Ints sums) { return sums; }

#include "kernels/cpu/isa/amx.h"

const CpuKernels cpu_kernels_avx512 = {gemm_name, packed_bytes, run_stage, VECTOR_KERNELS};
const CpuKernels cpu_kernels_amx = {amx_gemm_name, amx_packed_bytes, amx_run_stage, VECTOR_KERNELS};
