// Every 16-bit value, and every rounding edge between two of them, against arithmetic in double.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "engine/base/dtype.h"

enum { HALVES = 1 << 16, SIGN = 0x8000, VECTOR = 8 };

static const struct {
  DType type;
  int mantissa_bits, bias, infinity;
} formats[] = {{DTYPE_F16, 10, 15, 0x7C00}, {DTYPE_BF16, 7, 127, 0x7F80}};

// Reads the bits of infinity as the next power of two, which is what rounding does.
static double magnitude_of(size_t format, int bits) {
  const int mantissa_bits = formats[format].mantissa_bits, exponent = bits >> mantissa_bits;
  const int mantissa = (bits & ((1 << mantissa_bits) - 1)) | (exponent ? 1 << mantissa_bits : 0);
  return ldexp(mantissa, (exponent ? exponent : 1) - formats[format].bias - mantissa_bits);
}

// A run of nine takes both the vector path and the scalar one, and an odd address shows any aligned access.
static float widen(DType type, uint16_t half) {
  _Alignas(16) char bytes[1 + 2 * (VECTOR + 1)];
  float values[VECTOR + 1];
  for (size_t i = 0; i <= VECTOR; i++) memcpy(bytes + 1 + 2 * i, &half, 2);
  dtype_to_f32(values, bytes + 1, type, VECTOR + 1);
  assert_true(values[0] == values[VECTOR] || (isnan(values[0]) && isnan(values[VECTOR])));
  assert_int_equal(!signbit(values[0]), !signbit(values[VECTOR]));
  return values[0];
}

static void assert_narrows(DType type, float magnitude, int expected) {
  for (int sign = 0; sign <= SIGN; sign += SIGN) {
    _Alignas(16) char bytes[1 + 2 * (VECTOR + 1)];
    float values[VECTOR + 1];
    uint16_t halves[VECTOR + 1];
    for (int i = 0; i <= VECTOR; i++) values[i] = sign ? -magnitude : magnitude;
    dtype_from_f32(bytes + 1, type, values, VECTOR + 1);
    memcpy(halves, bytes + 1, sizeof halves);
    assert_int_equal(halves[0], sign | expected);
    assert_int_equal(halves[VECTOR], sign | expected);
  }
}

static void every_half_widens_exactly(void **state) {
  (void)state;
  for (size_t format = 0; format < 2; format++) {
    for (int bits = 0; bits < HALVES; bits++) {
      const float value = widen(formats[format].type, bits);
      const int magnitude = bits & ~SIGN, infinity = formats[format].infinity;
      assert_int_equal(!signbit(value), bits < SIGN);
      assert_int_equal(isnan(value) != 0, magnitude > infinity);
      assert_int_equal(isinf(value) != 0, magnitude == infinity);
      if (magnitude < infinity) assert_true(fabsf(value) == magnitude_of(format, magnitude));
    }
  }
}

static void narrowing_rounds_to_nearest_and_ties_to_even(void **state) {
  (void)state;
  for (size_t format = 0; format < 2; format++) {
    const DType type = formats[format].type;
    for (int bits = 0; bits < formats[format].infinity; bits++) {
      const float tie = (float)((magnitude_of(format, bits) + magnitude_of(format, bits + 1)) / 2);
      assert_narrows(type, (float)magnitude_of(format, bits), bits);
      assert_narrows(type, nextafterf(tie, 0), bits);
      assert_narrows(type, tie, bits + bits % 2);
      assert_narrows(type, nextafterf(tie, INFINITY), bits + 1);
    }
    assert_narrows(type, 0x1.FFFFFEp127F, formats[format].infinity);
    assert_narrows(type, INFINITY, formats[format].infinity);
  }
}

static void nan_stays_nan_whatever_its_payload(void **state) {
  (void)state;
  static const uint32_t nans[] = {0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF};
  for (size_t format = 0; format < 2; format++) {
    for (size_t n = 0; n < sizeof nans / sizeof *nans; n++) {
      float values[VECTOR + 1];
      uint16_t halves[VECTOR + 1];
      for (int i = 0; i <= VECTOR; i++) memcpy(&values[i], &nans[n], sizeof(float));
      dtype_from_f32(halves, formats[format].type, values, VECTOR + 1);
      for (int i = 0; i <= VECTOR; i++) assert_true((halves[i] & ~SIGN) > formats[format].infinity);
    }
  }
}

static void int8_rounds_to_nearest_and_ties_to_even(void **state) {
  (void)state;
  for (int low = -127; low < 127; low++) {
    const float tie = (float)low + 0.5F;
    const float values[] = {(float)low, nextafterf(tie, -200), tie, nextafterf(tie, 200), (float)low + 1};
    const int expected[] = {low, low, low + (low & 1), low + 1, low + 1};
    int8_t integers[5];
    float widened[5];
    dtype_from_f32(integers, DTYPE_I8, values, 5);
    dtype_to_f32(widened, integers, DTYPE_I8, 5);
    for (int i = 0; i < 5; i++) assert_true(integers[i] == expected[i] && widened[i] == (float)expected[i]);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_half_widens_exactly),
      cmocka_unit_test(narrowing_rounds_to_nearest_and_ties_to_even),
      cmocka_unit_test(nan_stays_nan_whatever_its_payload),
      cmocka_unit_test(int8_rounds_to_nearest_and_ties_to_even),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
