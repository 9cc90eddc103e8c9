// Vectors of LANES floats, and the arithmetic that every instruction set shares. A file in isa/ sets the
// sizes below, includes this, defines the primitives declared here, and includes ops/stages.h for its
// kernels.
//
//   LANES          floats in a vector
//   TILE_ROWS      rows, and
//   PANEL_VECTORS  vectors of outputs, whose sums fill the registers
//   SLICES         streams of memory in a panel of weights
//   PREFETCH_BYTES how far ahead of each stream of weights to ask for memory
//   DOT_DEPTH      integer products that vec_dot adds to each lane
//   INT8_OFFSET    added to INT8 weights, where vec_dot takes them unsigned
//   Quantum        the integer type of the inputs of an INT8 GEMM, at most QUANTUM_LIMIT in size,
//   QUANTUM_BLOCK  so many of which share a scale
#pragma once

#include <float.h>
#include <string.h>

#include "kernels/cpu/pass.h"

// Loops over registers must be unrolled, and the functions that hold them specialised for their constants.
#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(GCC unroll count)
#define UNROLL UNROLL_BY(32)

typedef float Vec __attribute__((vector_size(LANES * 4)));
typedef int32_t Ints __attribute__((vector_size(LANES * 4)));
typedef uint32_t Bits __attribute__((vector_size(LANES * 4)));

INLINE Vec vec_fma(Vec a, Vec b, Vec c);  // a * b + c
INLINE Vec vec_max(Vec a, Vec b);         // either one, if one is NaN
INLINE Ints ints_max(Ints a, Ints b);
INLINE float vec_sum(Vec x);
INLINE float vec_largest(Vec x);
INLINE Vec vec_load_f16(const void *values);
INLINE Vec vec_load_bf16(const void *values);
INLINE Vec vec_load_i8(const void *values);
INLINE void vec_store_quanta(Quantum *out, Ints values);
INLINE Ints vec_load_int8(const void *weights);  // [LANES, DOT_DEPTH], as vec_dot takes them
// Adds to each lane its weights times the DOT_DEPTH quanta in the same lane of `inputs`.
INLINE Ints vec_dot(Ints sums, Ints weights, Ints inputs);
// The same for four 4-bit codes, a byte each, and four 8-bit inputs. The sums are in a form of the
// instruction set's own, from which vec_code_sums gives each lane's.
INLINE Ints vec_dot_codes(Ints sums, Ints codes, Ints inputs);
INLINE Ints vec_code_sums(Ints sums);

INLINE Vec vec_all(float value) { return value - (Vec){0}; }
INLINE Ints ints_all(int32_t value) { return value + (Ints){0}; }
INLINE Vec vec_select(Ints mask, Vec yes, Vec no) { return (Vec)((mask & (Ints)yes) | (~mask & (Ints)no)); }
INLINE Vec vec_abs(Vec x) { return (Vec)((Ints)x & INT32_MAX); }
INLINE Vec vec_from_ints(Ints x) { return __builtin_convertvector(x, Vec); }

INLINE Vec vec_load(const void *values) {
  Vec x;
  memcpy(&x, values, sizeof x);
  return x;
}

INLINE void vec_store(float *out, Vec x) { memcpy(out, &x, sizeof x); }

INLINE Vec vec_load_as(const void *values, DType type) {
  switch (type) {
    case DTYPE_F32: return vec_load(values);
    case DTYPE_F16: return vec_load_f16(values);
    case DTYPE_BF16: return vec_load_bf16(values);
    default: return vec_load_i8(values);
  }
}

// For the end of a row, where `left` values remain: it may be more than LANES, or none.
__attribute__((noinline)) static Vec vec_load_end(const float *values, int left, float filler) {
  Vec x = vec_all(filler);
  for (int i = 0; i < left && i < LANES; i++) x[i] = values[i];
  return x;
}

INLINE Vec vec_load_some(const float *values, int left, float filler) {
  return __builtin_expect(left >= LANES, 1) ? vec_load(values) : vec_load_end(values, left, filler);
}

__attribute__((noinline)) static void vec_store_end(float *out, int left, Vec x) {
  for (int i = 0; i < left && i < LANES; i++) out[i] = x[i];
}

INLINE void vec_store_some(float *out, int left, Vec x) {
  if (__builtin_expect(left >= LANES, 1)) {
    vec_store(out, x);
  } else {
    vec_store_end(out, left, x);
  }
}

// Adding this leaves a small float's nearest integer in the low bits.
#define ROUNDER 0x1.8p23F

INLINE Ints vec_round(Vec x) { return (Ints)((Bits)(x + ROUNDER) - (Bits)vec_all(ROUNDER)); }

// For x up to 88, within 2 units in the last place. Below -69 it is 0, so that no product is subnormal and
// slow.
INLINE Vec vec_exp(Vec x) {
  const Vec rounded = vec_fma(x, vec_all((float)M_LOG2E), vec_all(ROUNDER + 127)),
            power = rounded - (ROUNDER + 127);
  const Vec rest = vec_fma(power, vec_all(2.12194440e-4F),
                           vec_fma(power, vec_all(-0.693359375F), x));  // ln 2 in two parts
  static const float series[] = {
      0.00836878043F, 0.0416683942F, 0.166665201F, 0.499999934F, 1, 1};  // a minimax fit
  Vec sum = vec_all(0.00138144667F);
  UNROLL
  for (size_t i = 0; i < COUNT_OF(series); i++) sum = vec_fma(sum, rest, vec_all(series[i]));
  return (Vec)(~(x < -69) & (Ints)(sum * (Vec)((Bits)rounded << 23)));
}

static float row_largest(const float *values, int count) {
  Vec most[2] = {vec_all(-INFINITY), vec_all(-INFINITY)};
  for (int i = 0; i < count; i += 2 * LANES) {
    most[0] = vec_max(most[0], vec_load_some(values + i, count - i, -INFINITY));
    if (i + LANES < count)
      most[1] = vec_max(most[1], vec_load_some(values + i + LANES, count - i - LANES, -INFINITY));
  }
  return vec_largest(vec_max(most[0], most[1]));
}

// Sums exp((value - largest) * factor), and stores each term unless `out` is NULL. It sums in stretches,
// since one long sum would drop the many terms that are below its last place.
INLINE float row_exp(float *out, const float *values, int count, float largest, float factor) {
  enum { STRETCH = 32 * LANES };
  double total = 0;
  for (int first = 0; first < count; first += STRETCH) {
    Vec sum = {0};
    for (int i = first; i < min_int(first + STRETCH, count); i += LANES) {
      const Vec term = vec_exp((vec_load_some(values + i, count - i, -INFINITY) - largest) * factor);
      if (out) vec_store_some(out + i, count - i, term);
      sum += term;
    }
    total += vec_sum(sum);
  }
  return (float)total;
}
