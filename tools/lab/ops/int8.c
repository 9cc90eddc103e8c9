#include "tools/lab/ops/int8.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/json_writer.h"
#include "engine/base/memory.h"
#include "kernels/sampling.h"
#include "models/load/level.h"
#include "models/load/upload.h"
#include "tools/common/table.h"

typedef enum { SCALE_TENSOR, SCALE_ROW, SCALE_GROUP, SCALE_COUNT } ScaleScope;

typedef struct {
  double bytes;  // integers, f32 scales, and a levelled matrix's f32 mean and scale for each column
  double squared_errors, largest_error;  // in the matrix's own units
} Int8Cost;

struct Int8Matrix {
  char name[256];  // of all the tensors that the engine joins into it
  int rows, columns;
  double squares;                   // of its values
  Int8Cost costs[2 * SCALE_COUNT];  // for each scope: as it is, and levelled
};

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
  const MatrixSource run = {encoding->matrix->name, 1, count, read_nothing, .context = NULL};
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
    surveyed = encode(&matrix->costs[i], &encoding, i / 2, survey->group, error);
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
  return survey_matrix(survey, &(MatrixSource){"random", rows, columns, read_random, .context = &columns},
                       error);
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
  const bool surveyed = inventory_open(&inventory, &config, source, NULL, NULL, error) &&
                        model_load(&plan, &inventory, &config, &surveyor.base, &options, error);
  plan_free(&plan);
  inventory_close(&inventory);
  return surveyed;
}

static const char *const scope_names[] = {"tensor", "row", "group"};

// Several matrices taken as one.
typedef struct {
  double values, squares;
  Int8Cost costs[2 * SCALE_COUNT];
} Int8Total;

static Int8Total total_of(const Int8Matrix *matrices, size_t count) {
  Int8Total total = {0};
  for (size_t at = 0; at < count; at++) {
    total.values += (double)matrices[at].rows * matrices[at].columns;
    total.squares += matrices[at].squares;
    for (int i = 0; i < 2 * SCALE_COUNT; i++) {
      const Int8Cost *cost = &matrices[at].costs[i];
      total.costs[i].bytes += cost->bytes;
      total.costs[i].squared_errors += cost->squared_errors;
      total.costs[i].largest_error = fmax(total.costs[i].largest_error, cost->largest_error);
    }
  }
  return total;
}

void add_int8_table(TextBuffer *out, const Int8Survey *survey, const char *source) {
  const Int8Total total = total_of(survey->matrices, survey->count);
  buffer_put(out, "int8 of ");
  add_visible(out, source, strlen(source));
  buffer_format(out, ": %s values in %zu matri%s, with a mean square of %.3g\n",
                figure_count((int64_t)total.values).text, survey->count, survey->count == 1 ? "x" : "ces",
                total.squares / total.values);
  Table table = {.layout = "llrrrr", .heading_rows = 1};
  table_cells(&table, "a scale for each|levelled|bytes|bits a value|mean squared error|largest error");
  for (int i = 0; i < 2 * SCALE_COUNT; i++) {
    const Int8Cost *cost = &total.costs[i];
    table_cell(&table, i / 2 == SCALE_GROUP ? "%s of %d" : "%s", scope_names[i / 2], survey->group);
    table_cell(&table, "%s", i % 2 ? "yes" : "no");
    table_cell(&table, "%s", figure_count((int64_t)cost->bytes).text);
    table_cell(&table, "%.2f", 8 * cost->bytes / total.values);
    table_cell(&table, "%.2e", cost->squared_errors / total.values);
    table_cell(&table, "%.2e", cost->largest_error);
  }
  table_finish(&table, out);
}

static void emit_schemes(TextBuffer *json, const Int8Matrix *matrices, size_t count) {
  const Int8Total total = total_of(matrices, count);
  json_put_integer(json, "values", (int64_t)total.values);
  json_put_number(json, "mean_square", total.squares / total.values);
  json_begin(json, "schemes", '[');
  for (int i = 0; i < 2 * SCALE_COUNT; i++) {
    json_begin(json, NULL, '{');
    json_put_string(json, "scale", scope_names[i / 2]);
    json_put_bool(json, "levelled", i % 2);
    json_put_integer(json, "bytes", (int64_t)total.costs[i].bytes);
    json_put_number(json, "mean_squared_error", total.costs[i].squared_errors / total.values);
    json_put_number(json, "max_error", total.costs[i].largest_error);
    json_end(json, '}');
  }
  json_end(json, ']');
}

void emit_int8(TextBuffer *json, const Int8Survey *survey, const char *source) {
  json_begin(json, NULL, '{');
  json_put_string(json, "source", source);
  json_put_integer(json, "group", survey->group);
  emit_schemes(json, survey->matrices, survey->count);
  json_begin(json, "tensors", '[');
  for (size_t i = 0; i < survey->count; i++) {
    const Int8Matrix *matrix = &survey->matrices[i];
    json_begin(json, NULL, '{');
    json_put_string(json, "name", matrix->name);
    json_put_integer(json, "rows", matrix->rows);
    json_put_integer(json, "columns", matrix->columns);
    emit_schemes(json, matrix, 1);
    json_end(json, '}');
  }
  json_end(json, ']');
  json_end(json, '}');
}
