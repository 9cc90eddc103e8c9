#include "models/balance.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "models/level.h"

#define AT(member) offsetof(LayerWeights, member)

// BALANCED_MATRICES for any other weight.
static Balanced matrix_at(size_t offset) {
  static const size_t offsets[BALANCED_MATRICES] = {AT(qkv), AT(out), AT(up), AT(down)};
  int index = 0;
  while (index < BALANCED_MATRICES && offsets[index] != offset) index++;
  return (Balanced)index;
}

// squares [columns] += the norm of each of the source's columns, squared.
static bool add_squares(double *squares, const Source *source, Pool *pool, Error *error) {
  Levelling found;
  if (!level_measure(&found, source, source->rows, pool, error)) return false;
  for (int j = 0; j < source->columns; j++) {
    const double mean = found.mean[j], spread = found.scale[j];
    squares[j] += source->rows * (mean * mean + spread * spread);
  }
  free(found.mean);
  return true;
}

// The heads of a group read the same values, so their columns must share a scale.
static void share_in_groups(double *squares, const PlanShape *shape) {
  const size_t size = (size_t)shape->head_size, group = (size_t)(shape->heads / shape->kv_heads);
  for (int head = 0; head < shape->kv_heads; head++, squares += group * size) {
    for (size_t j = size; j < group * size; j++) squares[j % size] += squares[j];
    for (size_t j = size; j < group * size; j++) squares[j] = squares[j % size];
  }
}

// No scale is above 1 or far below it, so that activations stay within the range of f16.
static void take_scales(float *scales, const double *squares, int columns) {
  double most = 0;
  for (int j = 0; j < columns; j++) most = fmax(most, squares[j]);
  for (int j = 0; j < columns; j++) scales[j] = (float)fmax(sqrt(squares[j] / most), 1.0 / 32);
}

static bool measure_matrix(Balance *balance, const Source **culprit, const Join *join, const PlanShape *shape,
                           Pool *pool, Error *error) {
  const Balanced matrix = matrix_at(join->parts->spec->offset);
  if (matrix == BALANCED_MATRICES) return true;
  const int columns = join->parts->columns;
  double *squares = allocate((size_t)columns, sizeof *squares, error);
  balance->columns[matrix] = squares ? allocate((size_t)columns, sizeof(float), error) : NULL;
  bool measured = balance->columns[matrix] != NULL;
  for (int i = 0; measured && i < join->count; i++) {
    *culprit = &join->parts[i];
    measured = add_squares(squares, *culprit, pool, error);
  }
  if (measured && matrix == BALANCED_OUT) share_in_groups(squares, shape);
  if (measured) take_scales(balance->columns[matrix], squares, columns);
  free(squares);
  return measured;
}

static bool scale_feeding_rows(Balance *balance, const ModelConfig *config, Error *error) {
  const PlanShape *shape = &config->shape;
  const int size = shape->head_size, group = shape->heads / shape->kv_heads;
  const int first_value = (shape->heads + shape->kv_heads) * size, values = shape->kv_heads * size;
  balance->qkv_rows = allocate((size_t)first_value + values, sizeof(float), error);
  balance->up_rows = balance->qkv_rows ? allocate(2 * (size_t)config->hidden, sizeof(float), error) : NULL;
  if (!balance->up_rows) return false;
  for (int i = 0; i < first_value; i++) balance->qkv_rows[i] = 1;
  for (int i = 0; i < values; i++)
    balance->qkv_rows[first_value + i] = balance->columns[BALANCED_OUT][i / size * group * size + i % size];
  for (int i = 0; i < 2 * config->hidden; i++)
    balance->up_rows[i] = i % 2 ? balance->columns[BALANCED_DOWN][i / 2] : 1;
  return true;
}

bool balance_measure(Balance *balance, const Source **culprit, const Source *sources, size_t available,
                     const ModelConfig *config, Pool *pool, Error *error) {
  balance_free(balance);
  *culprit = sources;
  for (size_t i = 0; i < available && sources[i].layer == sources->layer;) {
    const Join join = join_at(&sources[i], available - i, config->shape.head_size);
    if (!measure_matrix(balance, culprit, &join, &config->shape, pool, error)) return false;
    i += (size_t)join.count;
  }
  return scale_feeding_rows(balance, config, error);
}

void balance_free(Balance *balance) {
  for (int i = 0; i < BALANCED_MATRICES; i++) free(balance->columns[i]);
  free(balance->qkv_rows);
  free(balance->up_rows);
  *balance = (Balance){0};
}

static const float *output_scales(const Balance *balance, size_t offset) {
  if (offset == AT(attention_gain)) return balance->columns[BALANCED_QKV];
  if (offset == AT(mlp_gain)) return balance->columns[BALANCED_UP];
  if (offset == AT(qkv) || offset == AT(qkv_bias)) return balance->qkv_rows;
  return offset == AT(up) || offset == AT(up_bias) ? balance->up_rows : NULL;
}

void balance_apply(const Balance *balance, const Join *join, int first, int count, float *values) {
  const size_t offset = join->parts->spec->offset;
  const Balanced matrix = matrix_at(offset);
  const float *scales = output_scales(balance, offset);
  const int columns = join->parts->columns;
  for (int i = 0; i < count; i++) {
    const float scale = scales ? scales[first + i] : 1;
    if (matrix == BALANCED_MATRICES) {
      values[i] *= scale;
    } else {
      float *row = values + (size_t)i * columns;
      for (int j = 0; j < columns; j++) row[j] *= scale / balance->columns[matrix][j];
    }
  }
}
