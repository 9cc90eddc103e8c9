// AVX2 with FMA and F16C. Its 8-bit multiply saturates on full-range values, and the way round that takes two
// multiplies for 32 products, as the 16-bit one does. So activations get 16 bits, and seldom need a new
// scale.
#include <immintrin.h>
#include <stdint.h>

enum { LANES = 8, REGISTERS = 16, TILE_ROWS = 6, PANEL_VECTORS = 2, SLICES = 1, PREFETCH_BYTES = 384 };
// A block is also gemm_across's stretch of k. One of 256 gains 2% in prefill, and loses that at four rows.
enum { DOT_DEPTH = 2, INT8_OFFSET = 0, QUANTUM_LIMIT = 127 * 256, QUANTUM_BLOCK = 128 };
typedef int16_t Quantum;

#include "kernels/cpu/ops/vector.h"

INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vec vec_max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
INLINE Ints ints_max(Ints a, Ints b) { return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }

INLINE float vec_sum(Vec x) {
  x += _mm256_permute2f128_ps(x, x, 1);
  x += _mm256_permute_ps(x, 0x4E);
  return x[0] + x[1];
}

INLINE float vec_largest(Vec x) {
  x = vec_max(x, _mm256_permute2f128_ps(x, x, 1));
  x = vec_max(x, _mm256_permute_ps(x, 0x4E));
  return vec_max(x, _mm256_permute_ps(x, 0xB1))[0];
}

INLINE Vec vec_load_f16(const void *values) { return _mm256_cvtph_ps(_mm_loadu_si128(values)); }
INLINE Vec vec_load_i8(const void *values) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(values)));
}
INLINE Vec vec_load_bf16(const void *values) {
  return (Vec)((Bits)_mm256_cvtepu16_epi32(_mm_loadu_si128(values)) << 16);
}

INLINE void vec_store_quanta(Quantum *out, Ints values) {
  _mm_storeu_si128((void *)out, _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                                _mm256_extracti128_si256((__m256i)values, 1)));
}

INLINE Ints vec_load_int8(const void *weights) {
  return (Ints)_mm256_cvtepi8_epi16(_mm_loadu_si128(weights));
}

// Given intrinsics, the compiler regroups the sums of several steps, and runs out of registers.
INLINE Ints vec_dot(Ints sums, Ints weights, Ints inputs) {
  Ints products = {0};
  __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sums), "=x"(products) : "x"(weights), "x"(inputs));
  return sums;
}

// Codes are too small to saturate. A lane's sum is in two halves of 16 bits.
INLINE Ints vec_dot_codes(Ints sums, Ints codes, Ints inputs) {
  Ints products = {0};
  __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+x"(sums), "=x"(products) : "x"(codes), "x"(inputs));
  return sums;
}
INLINE Ints vec_code_sums(Ints sums) { return (Ints)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1)); }

#include "kernels/cpu/ops/stages.h"

const CpuKernels cpu_kernels_avx2 = {gemm_name, packed_bytes, run_stage, VECTOR_KERNELS};
