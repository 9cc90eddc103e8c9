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

enum { ROWS = 4, COLUMNS = 51, GROUPS = 2 };

static float matrix[ROWS][COLUMNS], scales[ROWS], decoded[ROWS][COLUMNS];
static Int4Group groups[ROWS][GROUPS];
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
  const MatrixSource source = {"h.0.weight", ROWS, COLUMNS, read_rows, .context = matrix};
  float data[ROWS * COLUMNS], scratch[ROWS * COLUMNS];
  if (!matrix_encode_rows(type == DTYPE_I4 ? (void *)groups : data, scales, weight_format(type), &source,
                          first, ROWS - first, scratch, &error))
    return false;
  if (type != DTYPE_I4) dtype_to_f32(decoded[0], data, type, (size_t)(ROWS - first) * COLUMNS);
  for (int i = 0; type == DTYPE_I4 && i < (ROWS - first) * COLUMNS; i++) {
    const Int4Group *group = &groups[i / COLUMNS][i % COLUMNS / INT4_GROUP];
    const uint8_t code = group->codes[i % COLUMNS % INT4_GROUP];
    assert_true(code <= 15 && group->zero <= 16 * INT4_ZERO_STEPS && fabsf(group->scale) <= 1);
    decoded[i / COLUMNS][i % COLUMNS] = group->scale * ((float)code - (float)group->zero / INT4_ZERO_STEPS);
  }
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

static void each_int4_group_spans_its_own_values_and_zero(void **state) {
  (void)state;
  for (int i = 0; i < COLUMNS; i++) {
    matrix[1][i] *= i < INT4_GROUP ? 1000 : 1;
    matrix[2][i] = -2 - matrix[2][i];
  }
  matrix[3][0] = FLT_MAX;
  matrix[3][1] = -FLT_MAX;
  assert_true(encode(DTYPE_I4, 1));
  for (int row = 1; row < ROWS; row++) {
    for (int first = 0; first < COLUMNS; first += INT4_GROUP) {
      const int end = first ? COLUMNS : INT4_GROUP;
      double low = 0, high = 0;
      for (int i = first; i < end; i++) {
        low = fmin(low, matrix[row][i]);
        high = fmax(high, matrix[row][i]);
      }
      const double half_step = (high - low) / 30 * (1 + 0x1p-7);
      // Next to FLT_MAX, the row's other group is nothing.
      for (int i = first; i < end && !(row == 3 && first); i++)
        assert_true(fabs((double)decoded[row - 1][i] * scales[row - 1] - matrix[row][i]) <= half_step);
    }
  }
}

static void read_given_groups(const void *scale, int first, int count, Int4Group *out) {
  for (int i = 0; i < count * GROUPS; i++)
    out[i] = (Int4Group){i % GROUPS ? *(const float *)scale : 3, (uint8_t)(128 - first), {[7] = 15}};
}

static void groups_that_come_in_4_bits_are_kept(void **state) {
  (void)state;
  float scale = -0x1.FFCp-12F, scratch[COLUMNS];  // as fine as an f16
  const MatrixSource source = {"h.0.qweight", ROWS,   COLUMNS,
                               read_rows,     &scale, .read_groups = read_given_groups};
  assert_true(matrix_encode_rows(groups, scales, weight_format(DTYPE_I4), &source, 1, 1, scratch, &error));
  assert_true(groups[0][0].scale * scales[0] == 3 && groups[0][1].scale * scales[0] == scale);
  assert_true(groups[0][1].zero == 127 && groups[0][1].codes[7] == 15 && groups[0][1].codes[8] == 0);
  static const float wrong[] = {NAN, -INFINITY};
  for (int i = 0; i < 2; i++) {
    scale = wrong[i];
    assert_false(matrix_encode_rows(groups, scales, weight_format(DTYPE_I4), &source, 1, 1, scratch, &error));
    assert_non_null(strstr(error.message, "h.0.qweight holds a NaN"));
  }
}

static void zero_and_denormal_rows_stay_finite(void **state) {
  (void)state;
  for (int i = 0; i < COLUMNS; i++) {
    matrix[0][i] = 0;
    matrix[1][i] = 1e-44F * (float)i;
  }
  for (DType type = DTYPE_I8; type <= DTYPE_I4; type++) {
    assert_true(encode(type, 0));
    for (int row = 0; row < 2; row++) {
      for (int i = 0; i < COLUMNS; i++)
        assert_true(fabsf(decoded[row][i] * scales[row] - matrix[row][i]) <= FLT_MIN);
    }
  }
}

static void weights_that_cannot_be_held_name_their_tensor(void **state) {
  (void)state;
  static const float wrong[] = {NAN, -NAN, INFINITY, -INFINITY};
  for (DType type = DTYPE_F32; type <= DTYPE_I4; type++) {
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
      cmocka_unit_test_setup(each_int4_group_spans_its_own_values_and_zero, fill),
      cmocka_unit_test(groups_that_come_in_4_bits_are_kept),
      cmocka_unit_test_setup(zero_and_denormal_rows_stay_finite, fill),
      cmocka_unit_test_setup(weights_that_cannot_be_held_name_their_tensor, fill),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
