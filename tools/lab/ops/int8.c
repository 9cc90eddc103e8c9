#include "tools/lab/ops/int8.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "kernels/sampling.h"
#include "models/load/level.h"
#include "models/load/upload.h"

// A matrix [rows, columns] on its way through one scheme.
typedef struct {
  const float *original;
  float *stored;  // levelled or not; encoding overwrites it
  int8_t *integers;
  const Levelling *levelling;  // or NULL
  const Int8Matrix *matrix;
} Int8Encoding;

// The values are already where matrix_encode_rows would read them to.
// NOLINTNEXTLINE(readability-non-const-parameter): MatrixSource sets the types
static void read_nothing(const void *context, int first, int count, float *out) {
  (void)context, (void)first, (void)count, (void)out;
}

// Values that share a scale are encoded as the engine encodes a row.
static bool encode_run(Int8Cost *cost, const Int8Encoding *encoding, size_t first, int count, Error *error) {
  const MatrixSource run = {encoding->matrix->name, 1, count, read_nothing, NULL};
  float scale = 0;
  if (!matrix_encode_rows(encoding->integers + first, &scale, (WeightFormat){.type = DTYPE_I8}, &run, 0, 1,
                          encoding->stored + first, error))
    return false;
  int column = (int)(first % encoding->matrix->columns);
  double squares = 0, largest = cost->largest_error;
  for (size_t i = first; i < first + count; i++) {
    double value = encoding->integers[i] * (double)scale;
    if (encoding->levelling)
      value = value * encoding->levelling->scale[column] + encoding->levelling->mean[column];
    const double miss = fabs(value - encoding->original[i]);
    squares += miss * miss;
    largest = miss > largest ? miss : largest;
    if (++column == encoding->matrix->columns) column = 0;
  }
  *cost = (Int8Cost){cost->bytes + count + sizeof scale, cost->squared_errors + squares, largest};
  return true;
}

static bool encode(Int8Cost *cost, const Int8Encoding *encoding, ScaleScope scope, int group, Error *error) {
  const int rows = encoding->matrix->rows, columns = encoding->matrix->columns, count = rows * columns;
  memcpy(encoding->stored, encoding->original, count * sizeof(float));
  if (encoding->levelling) {
    level_rows(encoding->levelling, encoding->stored, rows, columns);
    cost->bytes = 2.0 * columns * sizeof(float);
  }
  if (scope == SCALE_TENSOR) return encode_run(cost, encoding, 0, count, error);
  for (int first = 0, length = 0; first < count; first += length) {
    length = min_int(scope == SCALE_ROW ? columns : group, columns - first % columns);
    if (!encode_run(cost, encoding, first, length, error)) return false;
  }
  return true;
}

static bool survey_matrix(Int8Survey *survey, const MatrixSource *source, Error *error) {
  if (survey->goes_on && !survey->goes_on(source->name)) return FAIL(error, ERROR_CANCELLED, "cancelled");
  const size_t count = (size_t)source->rows * source->columns;
  if (!grow_array(&survey->matrices, &survey->capacity, survey->count + 1, sizeof(Int8Matrix), error))
    return false;
  float *values = allocate_aligned(count, 2 * sizeof(float) + 1, error);
  if (!values) return false;
  Int8Matrix *matrix = &survey->matrices[survey->count];
  *matrix = (Int8Matrix){.rows = source->rows, .columns = source->columns};
  (void)snprintf(matrix->name, sizeof matrix->name, "%s", source->name);
  source->read_rows(source->context, 0, source->rows, values);
  for (size_t i = 0; i < count; i++) matrix->squares += (double)values[i] * values[i];

  const Tensor tensor = {.type = DTYPE_F32, .data = (const unsigned char *)values};
  Source whole = {.rows = source->rows, .columns = source->columns, .tensor = &tensor};
  (void)snprintf(whole.name, sizeof whole.name, "%s", source->name);
  Levelling levelling = {0};
  bool surveyed = level_measure(&levelling, &whole, source->rows, survey->pool, error);
  for (int i = 0; surveyed && i < 2 * SCALE_COUNT; i++) {
    const Int8Encoding encoding = {values, values + count, (int8_t *)(values + 2 * count),
                                   i % 2 ? &levelling : NULL, matrix};
    surveyed = encode(&matrix->costs[i / 2][i % 2], &encoding, i / 2, survey->group, error);
  }
  survey->count += surveyed;
  free(levelling.mean);
  free(values);
  return surveyed;
}

// The sum of four uniform numbers, with a deviation of 1.
static float bell(uint64_t key) {
  const uint64_t bits = sampling_mix(key);
  float sum = 0;
  for (int i = 0; i < 64; i += 16) sum += (float)(bits >> i & 0xFFFF) * 0x1p-16F - 0.5F;
  return sum * sqrtf(3);
}

static void read_random(const void *context, int first, int count, float *out) {
  const uint64_t columns = *(const int *)context;
  for (uint64_t column = 0; column < columns; column++) {
    const float mean = 0.02F * bell(~(2 * column)), spread = 0.02F * exp2f(bell(~(2 * column + 1)));
    for (uint64_t i = 0; i < (uint64_t)count; i++)
      out[i * columns + column] = mean + spread * bell((first + i) * columns + column);
  }
}

bool int8_survey_random(Int8Survey *survey, int rows, int columns, Error *error) {
  return survey_matrix(survey, &(MatrixSource){"random", rows, columns, read_random, &columns}, error);
}

// A back end that keeps nothing: loading a model onto it shows it every matrix.
typedef struct {
  Backend base;
  Int8Survey *survey;
  const char *filter;
} Surveyor;

static bool load_matrix(Backend *backend, Matrix *out, const MatrixSource *source, WeightFormat format,
                        Error *error) {
  const Surveyor *surveyor = (Surveyor *)backend;
  *out = (Matrix){format, source->rows, source->columns, NULL, NULL};
  return !strstr(source->name, surveyor->filter) || survey_matrix(surveyor->survey, source, error);
}

static bool load_vector(Backend *backend, const float **out, const float *values, size_t count,
                        Error *error) {
  (void)backend, (void)values, (void)count, (void)error;
  *out = NULL;
  return true;
}

bool int8_survey_model(Int8Survey *survey, const char *source, const char *filter, Error *error) {
  Surveyor surveyor = {{.load_matrix = load_matrix, .load_vector = load_vector}, survey, filter};
  const ModelLoadOptions options = {.format.type = DTYPE_F32, .pool = survey->pool};
  ModelConfig config;
  Inventory inventory;
  Plan plan = {0};
  const bool surveyed = inventory_open(&inventory, &config, source, NULL, error) &&
                        model_load(&plan, &inventory, &config, &surveyor.base, &options, error);
  plan_free(&plan);
  inventory_close(&inventory);
  return surveyed;
}
