#include "engine/base/dtype.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

const char *dtype_name(DType type) {
  static const char *const names[] = {[DTYPE_F32] = "f32",
                                      [DTYPE_F16] = "f16",
                                      [DTYPE_BF16] = "bf16",
                                      [DTYPE_I8] = "int8",
                                      [DTYPE_I4] = "int4"};
  return names[type];
}

static uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static float from_f16(uint16_t half) {
  const uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = (uint32_t)(half & 0x7FFF) << 13;
  if (magnitude >= 0x0F800000) return float_of(sign | 0x7F800000 | magnitude);
  return float_of(sign |
                  bits_of(float_of(magnitude) * 0x1p112F));  // moves the exponent's bias from 15 to 127
}

static uint16_t to_f16(float value) {
  const uint32_t sign = (bits_of(value) >> 16) & 0x8000, magnitude = bits_of(value) & 0x7FFFFFFF;
  if (magnitude >= 0x47800000) return (uint16_t)(sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00));
  // Adding 0.5 rounds a subnormal half to a multiple of 2^-24, in the mantissa's low bits.
  if (magnitude < 0x38800000) return (uint16_t)(sign | (bits_of(float_of(magnitude) + 0.5F) & 0x7FF));
  return (uint16_t)(sign | ((magnitude - 0x38000000 + 0xFFF + ((magnitude >> 13) & 1)) >> 13));
}

static uint16_t to_bf16(float value) {
  const uint32_t bits = bits_of(value);
  return (uint16_t)(isnan(value) ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// Loading a model is mostly these two conversions. Each returns how many values it did.
#if defined(__x86_64__)
__attribute__((target("avx,f16c"))) static size_t widen_f16c(float *out, const char *halves, size_t count) {
  size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)(halves + 2 * i))));
  }
  return i;
}

__attribute__((target("avx,f16c"))) static size_t narrow_f16c(char *halves, const float *values,
                                                              size_t count) {
  size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm_storeu_si128((__m128i_u *)(halves + 2 * i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT));
  }
  return i;
}
#endif

void dtype_to_f32(float *out, const void *values, DType type, size_t count) {
  const char *bytes = values;
  size_t i = 0;
  if (type == DTYPE_F32) {
    memcpy(out, values, count * sizeof *out);
  } else if (type == DTYPE_I8) {
    for (; i < count; i++) out[i] = ((const int8_t *)values)[i];
  } else {
#if defined(__x86_64__)
    // Every CPU with AVX2 has F16C, which not every compiler can ask about.
    if (type == DTYPE_F16 && __builtin_cpu_supports("avx2")) i = widen_f16c(out, bytes, count);
#endif
    for (; i < count; i++) {
      uint16_t half = 0;
      memcpy(&half, bytes + 2 * i, sizeof half);
      out[i] = type == DTYPE_F16 ? from_f16(half) : float_of((uint32_t)half << 16);
    }
  }
}

void dtype_from_f32(void *out, DType type, const float *values, size_t count) {
  char *bytes = out;
  size_t i = 0;
  if (type == DTYPE_F32) {
    memcpy(out, values, count * sizeof *values);
  } else if (type == DTYPE_I8) {
    // Adding 1.5 * 2^23 leaves the rounded integer in the low bits, and vectorises where lrintf does not.
    for (; i < count; i++) ((uint8_t *)out)[i] = (uint8_t)bits_of(values[i] + 0x1.8p23F);
  } else {
#if defined(__x86_64__)
    if (type == DTYPE_F16 && __builtin_cpu_supports("avx2")) i = narrow_f16c(bytes, values, count);
#endif
    for (; i < count; i++) {
      const uint16_t half = type == DTYPE_F16 ? to_f16(values[i]) : to_bf16(values[i]);
      memcpy(bytes + 2 * i, &half, sizeof half);
    }
  }
}
