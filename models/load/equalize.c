#include "models/load/equalize.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "engine/base/memory.h"

#define AT(member) offsetof(LayerWeights, member)

// EQUALIZED_MATRICES for any other weight.
static Equalized matrix_at(size_t offset) {
  static const size_t offsets[EQUALIZED_MATRICES] = {AT(qkv), AT(out), AT(up), AT(down)};
  int index = 0;
  while (index < EQUALIZED_MATRICES && offsets[index] != offset) index++;
  return (Equalized)index;
}

// Rows are summed in this many parts, whatever the number of threads, and the parts are added in order.
enum { PARTS = 32, LANES = 8 };

typedef struct {
  const Join *join;
  float *sums, *rows;  // [PARTS, columns]; `rows` is scratch
} ColumnSurvey;

static float total_magnitude(const float *row, int columns) {
  float lanes[LANES] = {0}, total = FLT_MIN;
  int j = 0;
  for (; j + LANES <= columns; j += LANES)
    for (int lane = 0; lane < LANES; lane++) lanes[lane] += fabsf(row[j + lane]);
  for (; j < columns; j++) total += fabsf(row[j]);
  for (int lane = 0; lane < LANES; lane++) total += lanes[lane];
  return total;
}

// Each row has its own scale in INT8, so each counts alike. Magnitudes serve better than squares, which a few
// large weights would decide.
static void survey_part(void *context, int part, int worker) {
  (void)worker;
  const ColumnSurvey *survey = context;
  const int columns = survey->join->parts->columns, share = ceil_div(survey->join->outputs, PARTS);
  float *sums = survey->sums + (size_t)part * columns, *row = survey->rows + (size_t)part * columns;
  for (int i = part * share; i < min_int((part + 1) * share, survey->join->outputs); i++) {
    join_read_rows(survey->join, i, 1, row);
    const float weight = 1 / total_magnitude(row, columns);
    for (int j = 0; j < columns; j++) sums[j] += weight * fabsf(row[j]);
  }
}

// The heads of a GQA group read the same values, so their columns must share a scale.
static void share_in_groups(float *sizes, const PlanShape *shape) {
  const size_t size = (size_t)shape->head_size, group = (size_t)(shape->heads / shape->kv_heads);
  for (int head = 0; head < shape->kv_heads; head++, sizes += group * size) {
    for (size_t j = size; j < group * size; j++) sizes[j % size] += sizes[j];
    for (size_t j = size; j < group * size; j++) sizes[j] = sizes[j % size];
  }
}

// No scale is above 1 or far below it, so that activations stay within the range of f16. A NaN gives the
// least scale, and is reported when its tensor loads.
static void limit_scales(float *scales, int columns) {
  float most = 0;
  for (int j = 0; j < columns; j++) most = fmaxf(most, scales[j]);
  for (int j = 0; j < columns; j++) scales[j] = fmaxf(scales[j] / most, 1.0F / 32);
}

static bool measure_matrix(Equalizer *equalizer, const Join *join, const PlanShape *shape, Pool *pool,
                           Error *error) {
  const Equalized matrix = matrix_at(join->parts->spec->offset);
  if (matrix == EQUALIZED_MATRICES) return true;
  const size_t columns = (size_t)join->parts->columns, cells = PARTS * columns;
  float *scales = equalizer->columns[matrix] = allocate(columns, sizeof(float), error);
  float *sums = scales ? allocate(2 * cells, sizeof(float), error) : NULL;
  if (!sums) return false;
  pool_run(pool, PARTS, survey_part, &(ColumnSurvey){join, sums, sums + cells});
  for (size_t at = 0; at < cells; at += columns)
    for (size_t j = 0; j < columns; j++) scales[j] += sums[at + j];
  free(sums);
  if (matrix == EQUALIZED_OUT) share_in_groups(scales, shape);
  limit_scales(scales, (int)columns);
  return true;
}

static bool scale_feeding_rows(Equalizer *equalizer, const ModelConfig *config, Error *error) {
  const PlanShape *shape = &config->shape;
  const int size = shape->head_size, group = shape->heads / shape->kv_heads;
  const int first_value = (shape->heads + shape->kv_heads) * size, values = shape->kv_heads * size;
  equalizer->qkv_rows = allocate((size_t)first_value + values, sizeof(float), error);
  equalizer->up_rows =
      equalizer->qkv_rows ? allocate(2 * (size_t)config->hidden, sizeof(float), error) : NULL;
  if (!equalizer->up_rows) return false;
  for (int i = 0; i < first_value; i++) equalizer->qkv_rows[i] = 1;
  for (int i = 0; i < values; i++)
    equalizer->qkv_rows[first_value + i] =
        equalizer->columns[EQUALIZED_OUT][i / size * group * size + i % size];
  for (int i = 0; i < 2 * config->hidden; i++)
    equalizer->up_rows[i] = i % 2 ? equalizer->columns[EQUALIZED_DOWN][i / 2] : 1;
  return true;
}

bool equalize_measure(Equalizer *equalizer, const Source *sources, size_t available,
                      const ModelConfig *config, Pool *pool, Error *error) {
  equalize_free(equalizer);
  for (size_t i = 0; i < available && sources[i].layer == sources->layer;) {
    const Join join = join_at(&sources[i], available - i, config);
    if (!measure_matrix(equalizer, &join, &config->shape, pool, error)) return false;
    i += (size_t)join.count;
  }
  return scale_feeding_rows(equalizer, config, error);
}

void equalize_free(Equalizer *equalizer) {
  for (int i = 0; i < EQUALIZED_MATRICES; i++) free(equalizer->columns[i]);
  free(equalizer->qkv_rows);
  free(equalizer->up_rows);
  *equalizer = (Equalizer){0};
}

static const float *output_scales(const Equalizer *equalizer, size_t offset) {
  if (offset == AT(attention_gain)) return equalizer->columns[EQUALIZED_QKV];
  if (offset == AT(mlp_gain)) return equalizer->columns[EQUALIZED_UP];
  if (offset == AT(qkv) || offset == AT(qkv_bias)) return equalizer->qkv_rows;
  return offset == AT(up) || offset == AT(up_bias) ? equalizer->up_rows : NULL;
}

void equalize_apply(const Equalizer *equalizer, const Join *join, int first, int count, float *values) {
  const size_t offset = join->parts->spec->offset;
  const Equalized matrix = matrix_at(offset);
  const float *scales = output_scales(equalizer, offset);
  const int columns = join->parts->columns;
  for (int i = 0; i < count; i++) {
    const float scale = scales ? scales[first + i] : 1;
    if (matrix == EQUALIZED_MATRICES) {
      values[i] *= scale;
    } else {
      float *row = values + (size_t)i * columns;
      for (int j = 0; j < columns; j++) row[j] *= scale / equalizer->columns[matrix][j];
    }
  }
}
