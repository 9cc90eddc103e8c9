// Rounding and quantizing a matrix's rows.
#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "kernels/weight.h"

enum { ROWS = 4, COLUMNS = 19 };

static float matrix[ROWS][COLUMNS], scales[ROWS], decoded[ROWS][COLUMNS];
static Error error;

static void read_rows(const void *context, int first, int count, float *out) {
  memcpy(out, (const float *)context + (size_t)first * COLUMNS, (size_t)count * COLUMNS * sizeof *out);
}

static int fill(void **state) {
  (void)state;
  for (int row = 0; row < ROWS; row++) {
    for (int i = 0; i < COLUMNS; i++)
      matrix[row][i] = sinf((float)(7 * row + 3 * i)) * powf(10, (float)row - 2);
  }
  return 0;
}

// Rows from `first` on land at the start of `decoded` and `scales`.
static bool encode(DType type, int first) {
  const MatrixSource source = {"h.0.weight", ROWS, COLUMNS, read_rows, matrix};
  float data[ROWS * COLUMNS], scratch[ROWS * COLUMNS];
  if (!matrix_encode_rows(data, scales, (WeightFormat){.type = type}, &source, first, ROWS - first, scratch,
                          &error))
    return false;
  dtype_to_f32(decoded[0], data, type, (size_t)(ROWS - first) * COLUMNS);
  return true;
}

static void floats_are_within_half_a_unit(void **state) {
  (void)state;
  static const double errors[] = {[DTYPE_F32] = 0, [DTYPE_F16] = 0x1p-11, [DTYPE_BF16] = 0x1p-8};
  for (DType type = DTYPE_F32; type < DTYPE_I8; type++) {
    assert_true(encode(type, 1));
    for (int row = 1; row < ROWS; row++) {
      for (int i = 0; i < COLUMNS; i++) {
        assert_true(fabsf(decoded[row - 1][i] - matrix[row][i]) <= errors[type] * fabsf(matrix[row][i]));
      }
    }
  }
}

static void each_int8_row_spans_the_range_with_its_own_scale(void **state) {
  (void)state;
  matrix[2][5] = -FLT_MAX;
  assert_true(encode(DTYPE_I8, 1));
  for (int row = 1; row < ROWS; row++) {
    float largest = 0;
    for (int i = 0; i < COLUMNS; i++) {
      largest = fmaxf(largest, fabsf(decoded[row - 1][i]));
      assert_true(fabs(decoded[row - 1][i] - (double)matrix[row][i] / scales[row - 1]) <= 0.5001);
    }
    assert_true(largest == 127);
  }
}

static void zero_and_denormal_rows_stay_finite(void **state) {
  (void)state;
  for (int i = 0; i < COLUMNS; i++) {
    matrix[0][i] = 0;
    matrix[1][i] = 1e-44F * (float)i;
  }
  assert_true(encode(DTYPE_I8, 0));
  for (int row = 0; row < 2; row++) {
    for (int i = 0; i < COLUMNS; i++)
      assert_true(fabsf(decoded[row][i] * scales[row] - matrix[row][i]) <= FLT_MIN);
  }
}

static void weights_that_cannot_be_held_name_their_tensor(void **state) {
  (void)state;
  static const float wrong[] = {NAN, -NAN, INFINITY, -INFINITY};
  for (DType type = DTYPE_F32; type <= DTYPE_I8; type++) {
    for (int i = 0; i < 4 * COLUMNS; i++) {
      fill(NULL);
      matrix[ROWS - 1][i / 4] = wrong[i % 4];
      assert_false(encode(type, 0));
      assert_true(error.kind == ERROR_NUMERIC && strstr(error.message, "h.0.weight holds a NaN"));
    }
  }
  fill(NULL);
  matrix[0][0] = -65504;
  assert_true(encode(DTYPE_F16, 0));
  matrix[0][0] = -65520;
  assert_false(encode(DTYPE_F16, 0));
  assert_non_null(strstr(error.message, "too large for f16"));
  assert_true(encode(DTYPE_BF16, 0));
  matrix[0][0] = FLT_MAX;
  assert_false(encode(DTYPE_BF16, 0));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(floats_are_within_half_a_unit, fill),
      cmocka_unit_test_setup(each_int8_row_spans_the_range_with_its_own_scale, fill),
      cmocka_unit_test_setup(zero_and_denormal_rows_stay_finite, fill),
      cmocka_unit_test_setup(weights_that_cannot_be_held_name_their_tensor, fill),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
