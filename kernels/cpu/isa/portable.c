// Any little-endian CPU: the compiler's generic vectors, which become SSE2, plain NEON or scalar code.
#include <stdint.h>
#if defined(__aarch64__)
#include <arm_neon.h>
#endif

enum { LANES = 4, REGISTERS = 16, TILE_ROWS = 4, PANEL_VECTORS = 2, SLICES = 1, PREFETCH_BYTES = 384 };
enum { DOT_DEPTH = 2, INT8_OFFSET = 0, QUANTUM_LIMIT = 127 * 256, QUANTUM_BLOCK = 256 };
typedef int16_t Quantum;

#include "kernels/cpu/ops/vector.h"

typedef uint16_t Halves __attribute__((vector_size(LANES * 2)));
typedef int16_t Pairs __attribute__((vector_size(LANES * 4)));
typedef int8_t Bytes __attribute__((vector_size(LANES * 2)));

INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return a * b + c; }
INLINE Vec vec_max(Vec a, Vec b) { return vec_select(a > b, a, b); }
INLINE Ints ints_max(Ints a, Ints b) { return (Ints)vec_select(a > b, (Vec)a, (Vec)b); }
INLINE float vec_sum(Vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
INLINE float vec_largest(Vec x) { return fmaxf(fmaxf(x[0], x[2]), fmaxf(x[1], x[3])); }

INLINE Vec vec_load_bf16(const void *values) {
  Halves halves;
  memcpy(&halves, values, sizeof halves);
  return (Vec)(__builtin_convertvector(halves, Bits) << 16);
}

INLINE Vec vec_load_f16(const void *values) {
#if defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(values)));
#else  // The product moves the exponent's bias from 15 to 127, and the largest exponent stays the largest.
  const Ints bits = (Ints)((Bits)((Ints)vec_load_bf16(values) >> 3) & 0x8FFFE000);
  return (Vec)((Ints)((Vec)bits * 0x1p112F) | (((bits & 0x0F800000) == 0x0F800000) & 0x7F800000));
#endif
}

INLINE Vec vec_load_i8(const void *values) {
  const int8_t *bytes = values;
  return vec_from_ints((Ints){bytes[0], bytes[1], bytes[2], bytes[3]});
}

INLINE void vec_store_quanta(Quantum *out, Ints values) {
  const Halves halves = __builtin_convertvector(values, Halves);
  memcpy(out, &halves, sizeof halves);
}

INLINE Ints vec_load_int8(const void *weights) {
  Bytes bytes;
  memcpy(&bytes, weights, sizeof bytes);
  return (Ints) __builtin_convertvector(bytes, Pairs);
}

INLINE Ints vec_dot(Ints sums, Ints weights, Ints inputs) {
#if defined(__SSE2__)  // which has this, but no multiply of 32-bit lanes
  return sums + (Ints)__builtin_ia32_pmaddwd128((Pairs)weights, (Pairs)inputs);
#else
  return sums + (weights >> 16) * (inputs >> 16) +
         ((Ints)((Bits)weights << 16) >> 16) * ((Ints)((Bits)inputs << 16) >> 16);
#endif
}

// A lane's sum is in two halves of 16 bits.
INLINE Ints vec_dot_codes(Ints sums, Ints codes, Ints inputs) {
  const Pairs even = (Pairs)((Bits)inputs << 8) >> 8, odd = (Pairs)inputs >> 8;
  return (Ints)((Pairs)sums + ((Pairs)codes & 0xFF) * even + ((Pairs)codes >> 8) * odd);
}
INLINE Ints vec_code_sums(Ints sums) { return vec_dot(ints_all(0), sums, ints_all(0x00010001)); }

#include "kernels/cpu/ops/stages.h"

const CpuKernels cpu_kernels_portable = {gemm_name, packed_bytes, run_stage, VECTOR_KERNELS};
