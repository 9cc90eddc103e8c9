#include "models/load/level.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/memory.h"

// Rows are summed in this many parts, whatever the number of threads, and the parts are added in order.
enum { PARTS = 32 };

typedef struct {
  const Source *head;
  int counted_rows;
  double *sums, *squares;  // [PARTS, columns], over the counted rows
  float *lows, *highs;     // [PARTS, columns], over all rows
  float *rows;             // [PARTS, columns], scratch
} HeadSurvey;

bool level_is_needed(DType from, DType to) {
  static const int mantissa_bits[] = {[DTYPE_F32] = 23, [DTYPE_F16] = 10, [DTYPE_BF16] = 7, [DTYPE_I8] = 6};
  return mantissa_bits[to] < mantissa_bits[from];
}

static void add_row(double *sums, double *squares, const float *row, int columns) {
  for (int j = 0; j < columns; j++) {
    sums[j] += row[j];
    squares[j] += (double)row[j] * row[j];
  }
}

static void extend_range(float *lows, float *highs, const float *row, int columns) {
  for (int j = 0; j < columns; j++) {
    lows[j] = row[j] < lows[j] ? row[j] : lows[j];
    highs[j] = row[j] > highs[j] ? row[j] : highs[j];
  }
}

static void survey_part(void *context, int part, int worker) {
  (void)worker;
  const HeadSurvey *survey = context;
  const int columns = survey->head->columns, share = ceil_div(survey->head->rows, PARTS);
  const size_t at = (size_t)part * columns;
  for (int j = 0; j < columns; j++) {
    survey->lows[at + j] = INFINITY;
    survey->highs[at + j] = -INFINITY;
  }
  for (int i = part * share; i < min_int((part + 1) * share, survey->head->rows); i++) {
    source_read(survey->head, i, 1, survey->rows + at);
    extend_range(survey->lows + at, survey->highs + at, survey->rows + at, columns);
    if (i < survey->counted_rows)
      add_row(survey->sums + at, survey->squares + at, survey->rows + at, columns);
  }
}

// False if the column is not finite.
static bool level_column(const Levelling *out, const HeadSurvey *survey, int column) {
  double sum = 0, squares = 0, low = INFINITY, high = -INFINITY;
  for (size_t part = 0; part < PARTS; part++) {
    const size_t at = part * survey->head->columns + column;
    sum += survey->sums[at];
    squares += survey->squares[at];
    low = fmin(low, survey->lows[at]);
    high = fmax(high, survey->highs[at]);
  }
  if (!isfinite(squares + low + high)) return false;
  const double mean = sum / survey->counted_rows;
  const double rms = sqrt(fmax(squares / survey->counted_rows - mean * mean, 0));
  // Rows without a token may lie any number of RMS away, and must stay finite in f16. A constant column needs
  // some scale, large enough that mean / scale is finite and that the mean's own rounding is not magnified.
  const double farthest = fmax(high - mean, mean - low);
  const double least = fmax(fmax(farthest * 0x1p-15, fabs(mean) * 0x1p-16), 0x1p-60);
  out->mean[column] = (float)mean;
  out->scale[column] = (float)fmax(rms, least);
  out->shift[column] = out->mean[column] / out->scale[column];
  out->inverse[column] = 1 / out->scale[column];
  return true;
}

static bool run_survey(const Levelling *out, HeadSurvey *survey, Pool *pool, Error *error) {
  pool_run(pool, PARTS, survey_part, survey);
  source_release(survey->head);
  for (int j = 0; j < survey->head->columns; j++) {
    if (level_column(out, survey, j)) continue;
    source_report_not_finite(survey->head, error);
    return false;
  }
  return true;
}

bool level_measure(Levelling *out, const Source *head, int rows, Pool *pool, Error *error) {
  const size_t columns = (size_t)head->columns, cells = PARTS * columns;
  float *vectors = allocate(4 * columns, sizeof(float), error);
  double *totals = vectors ? allocate(2 * cells, sizeof(double), error) : NULL;
  float *values = totals ? allocate(3 * cells, sizeof(float), error) : NULL;
  bool measured = false;
  if (values) {
    *out = (Levelling){vectors, vectors + columns, vectors + 2 * columns, vectors + 3 * columns};
    HeadSurvey survey = {head, rows, totals, totals + cells, values, values + cells, values + 2 * cells};
    measured = run_survey(out, &survey, pool, error);
  }
  free(values);
  free(totals);
  if (!measured) {
    free(vectors);
    *out = (Levelling){0};
  }
  return measured;
}

void level_rows(const Levelling *levelling, float *values, int count, int columns) {
  const float *mean = levelling->mean, *inverse = levelling->inverse;
  for (int i = 0; i < count; i++, values += columns) {
    for (int j = 0; j < columns; j++) values[j] = (values[j] - mean[j]) * inverse[j];
  }
}
