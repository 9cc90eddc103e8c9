// NEON with the dot product of Armv8.2. Older Arm cores run the portable kernels.
#if defined(__aarch64__)
#include <arm_neon.h>

enum { LANES = 4, REGISTERS = 32, TILE_ROWS = 4, PANEL_VECTORS = 4, SLICES = 1, PREFETCH_BYTES = 384 };
enum { DOT_DEPTH = 4, INT8_OFFSET = 0, QUANTUM_LIMIT = 127, QUANTUM_BLOCK = 32 };
typedef int8_t Quantum;

#include "kernels/cpu/ops/vector.h"

INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
INLINE Vec vec_max(Vec a, Vec b) { return vmaxq_f32(a, b); }
INLINE Ints ints_max(Ints a, Ints b) { return vmaxq_s32(a, b); }
INLINE float vec_sum(Vec x) { return vaddvq_f32(x); }
INLINE float vec_largest(Vec x) { return vmaxvq_f32(x); }
INLINE Vec vec_load_f16(const void *values) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(values))); }
INLINE Vec vec_load_bf16(const void *values) { return (Vec)vshll_n_u16(vld1_u16(values), 16); }

INLINE Vec vec_load_i8(const void *values) {
  uint32_t bytes = 0;
  memcpy(&bytes, values, sizeof bytes);
  return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes)))));
}

INLINE void vec_store_quanta(Quantum *out, Ints values) {
  const int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(values), vdup_n_s16(0)));
  memcpy(out, &bytes, LANES);
}

INLINE Ints vec_load_int8(const void *weights) { return (Ints)vld1q_s8(weights); }
INLINE Ints vec_dot(Ints sums, Ints weights, Ints inputs) {
  return vdotq_s32(sums, (int8x16_t)weights, (int8x16_t)inputs);
}

INLINE Ints vec_dot_codes(Ints sums, Ints codes, Ints inputs) { return vec_dot(sums, codes, inputs); }
INLINE Ints vec_code_sums(Ints sums) { return sums; }

#include "kernels/cpu/ops/stages.h"

const CpuKernels cpu_kernels_neon = {gemm_name, packed_bytes, run_stage, VECTOR_KERNELS};
#endif
