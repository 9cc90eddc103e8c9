// Reading a weight's rows, and levelling a head.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "models/load/level.h"
#include "tests/unit/checkpoint/support.h"

static const TensorSpec matrix_spec = {.role = ROLE_MATRIX};

// Exact in every type, and different from its neighbours in both directions.
static float pattern(int row, int column) { return (float)((row * 31 + column * 7) % 251 - 125); }

static void check_rows(DType type, bool transposed, int rows, int columns) {
  const size_t count = (size_t)rows * columns;
  float *values = malloc(count * sizeof *values);
  unsigned char *bytes = malloc(1 + count * dtype_bytes(type));
  for (int i = 0; i < rows; i++) {
    for (int j = 0; j < columns; j++) values[transposed ? j * rows + i : i * columns + j] = pattern(i, j);
  }
  dtype_from_f32(bytes + 1, type, values, count);  // misaligned, as a file's may be
  const Tensor tensor = {.type = type, .data = bytes + 1};
  const Source source = {.rows = rows, .columns = columns, .tensor = &tensor, .transposed = transposed};
  for (int first = 0; first < rows; first += 37) {
    float *out = values + (size_t)first * columns;
    memset(values, 0xFF, count * sizeof *values);
    source_read(&source, first, rows - first, out);
    for (int k = 0; k < (rows - first) * columns; k++)
      assert_true(out[k] == pattern(first + k / columns, k % columns));
  }
  free(bytes);
  free(values);
}

static void reads_both_layouts_in_every_type(void **state) {
  (void)state;
  static const int shapes[][2] = {{1, 1}, {64, 16}, {131, 35}, {3, 130}};
  for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
      check_rows(type, false, shapes[i][0], shapes[i][1]);
      check_rows(type, true, shapes[i][0], shapes[i][1]);
    }
  }
}

static void random_rows_depend_only_on_seed_and_place(void **state) {
  (void)state;
  enum { ROWS = 8, COLUMNS = 1024 };
  static float whole[ROWS][COLUMNS], row[COLUMNS];
  Source source = {.spec = &matrix_spec, .rows = ROWS, .columns = COLUMNS, .seed = 1};
  source_read(&source, 0, ROWS, &whole[0][0]);
  source_read(&source, 5, 1, row);
  assert_memory_equal(row, whole[5], sizeof row);
  source.seed = 2;
  source_read(&source, 5, 1, row);
  double own = 0, with_next_row = 0, with_next_seed = 0;
  for (int j = 0; j < COLUMNS; j++) {
    own += whole[5][j] * whole[5][j];
    with_next_row += whole[5][j] * whole[6][j];
    with_next_seed += whole[5][j] * row[j];
  }
  // Uniform within 1 / sqrt(COLUMNS) has a squared norm of 1/3. The bounds are five standard deviations.
  assert_true(fabs(own - 1.0 / 3) < 0.05 && fabs(with_next_row) < 0.05 && fabs(with_next_seed) < 0.05);
}

enum { TOKENS = 1000, HEAD_ROWS = 1024 };
enum { ORDINARY, NEARLY_CONSTANT, CONSTANT, ZERO, DENORMAL, FAR_PADDING, WIDTH };

typedef struct {
  float values[HEAD_ROWS][WIDTH];
} Head;

static Head awkward_head(void) {
  Head head;
  for (int i = 0; i < HEAD_ROWS; i++) {
    const float wave = sinf((float)i);
    const float row[WIDTH] = {wave, -0.206F + 0.001F * wave, 0.3F, 0, 1e-42F * wave, 1e-6F * wave};
    memcpy(head.values[i], row, sizeof row);
    if (i >= TOKENS) head.values[i][ORDINARY] = head.values[i][FAR_PADDING] = 100;
  }
  return head;
}

static bool measure(Levelling *out, const Head *head, int threads, Error *error) {
  const Tensor tensor = {.type = DTYPE_F32, .data = (const unsigned char *)head->values};
  const Source source = {.name = "head", .rows = HEAD_ROWS, .columns = WIDTH, .tensor = &tensor};
  Pool *pool = pool_open(threads, error);
  assert_non_null(pool);
  const bool measured = level_measure(out, &source, TOKENS, pool, error);
  pool_close(pool);
  return measured;
}

static void levels_columns_over_rows_with_a_token(void **state) {
  (void)state;
  const Head head = awkward_head();
  Head stored = head;
  Levelling level;
  Error error;
  assert_true(measure(&level, &head, 1, &error));
  level_rows(&level, &stored.values[0][0], HEAD_ROWS, WIDTH);
  for (int j = 0; j < WIDTH; j++) {
    double mean = 0, square = 0;
    for (int i = 0; i < HEAD_ROWS; i++) {
      const float value = stored.values[i][j], original = head.values[i][j];
      assert_true(fabsf(value) < 65504);
      assert_true(fabsf(value * level.scale[j] + level.mean[j] - original) <= 1e-6F * (1 + fabsf(original)));
      if (i < TOKENS) mean += value / TOKENS;
      if (i < TOKENS) square += value * value / TOKENS;
    }
    assert_true(fabs(mean) < 1e-4);
    assert_true(j <= NEARLY_CONSTANT ? fabs(square - 1) < 1e-4 : square < 1);
    assert_true(fabsf(level.shift[j] * level.scale[j] - level.mean[j]) < 1e-7F);
  }
  free(level.mean);
}

static void levels_alike_on_any_number_of_threads(void **state) {
  (void)state;
  const Head head = awkward_head();
  Levelling one, many;
  Error error;
  assert_true(measure(&one, &head, 1, &error));
  for (int threads = 2; threads <= 5; threads += 3) {
    assert_true(measure(&many, &head, threads, &error));
    assert_memory_equal(one.mean, many.mean, sizeof(float) * 4 * WIDTH);
    free(many.mean);
  }
  free(one.mean);
}

static void refuses_to_level_what_is_not_finite(void **state) {
  (void)state;
  const float values[] = {NAN, INFINITY, -INFINITY};
  for (size_t i = 0; i < COUNT_OF(values); i++) {
    Head head = awkward_head();
    head.values[TOKENS - 1][ZERO] = values[i];
    Levelling level;
    Error error;
    assert_false(measure(&level, &head, 1, &error));
    expect_error(&error, ERROR_NUMERIC, "tensor head holds a NaN or an infinity");
  }
}

static void levels_only_when_bits_are_lost(void **state) {
  (void)state;
  static const bool needed[3][4] = {
      [DTYPE_F32] = {[DTYPE_F16] = true, [DTYPE_BF16] = true, [DTYPE_I8] = true},
      [DTYPE_F16] = {[DTYPE_BF16] = true, [DTYPE_I8] = true},
      [DTYPE_BF16] = {[DTYPE_I8] = true},
  };
  for (DType from = DTYPE_F32; from <= DTYPE_BF16; from++) {
    for (DType to = DTYPE_F32; to <= DTYPE_I8; to++)
      assert_int_equal(level_is_needed(from, to), needed[from][to]);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(reads_both_layouts_in_every_type),
      cmocka_unit_test(random_rows_depend_only_on_seed_and_place),
      cmocka_unit_test(levels_columns_over_rows_with_a_token),
      cmocka_unit_test(levels_alike_on_any_number_of_threads),
      cmocka_unit_test(refuses_to_level_what_is_not_finite),
      cmocka_unit_test(levels_only_when_bits_are_lost),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
