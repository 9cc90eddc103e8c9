#include "models/load/upload.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "models/load/equalize.h"
#include "models/load/level.h"

typedef struct {
  const Inventory *inventory;
  const ModelConfig *config;
  const ModelLoadOptions *options;
  Backend *backend;
  Levelling levelling;  // all NULL if the head is stored as it came
  Equalizer equalizer;  // of the layer in hand; all NULL if layers are stored as they came
  ModelWeights weights;
} Load;

static bool is_matrix(const Source *source) {
  const Role role = source->spec->role;
  return role == ROLE_EMBEDDING || role == ROLE_HEAD || role == ROLE_MATRIX;
}

// Where the family's table says that this weight goes.
static void *place_of(Load *load, const Source *source) {
  char *weights = source->layer < 0 ? (char *)&load->weights : (char *)&load->weights.layers[source->layer];
  return weights + source->spec->offset;
}

// A fault in the weights is found without knowing their file.
static bool blame(const Source *source, Error *error) {
  if (error->kind == ERROR_NUMERIC && source->tensor) error_prefix(error, "%s", source->tensor->file);
  return false;
}

typedef struct {
  const Load *load;
  const Join *join;
} RowReader;

static void read_rows(const void *context, int first, int count, float *out) {
  const Load *load = ((const RowReader *)context)->load;
  const Join *join = ((const RowReader *)context)->join;
  join_read_rows(join, first, count, out);
  if (load->levelling.mean && join->parts == load->inventory->head)
    level_rows(&load->levelling, out, count, join->parts->columns);
  if (load->equalizer.qkv_rows) equalize_apply(&load->equalizer, join, first, count, out);
}

static void read_source(const void *source, int first, int count, float *out) {
  source_read(source, first, count, out);
}

// A back end names a faulty matrix by all its tensors; this finds the one at fault.
static bool blame_part(const Join *join, WeightFormat format, Error *error) {
  const int columns = join->parts->columns;
  Error ignored;
  float *scratch = allocate(2 * (size_t)columns, sizeof(float), &ignored), scale = 0;
  const Source *culprit = NULL;
  for (int i = 0; scratch && !culprit && i < join->count; i++) {
    const Source *part = &join->parts[i];
    const MatrixSource rows = {part->name, part->rows, columns, read_source, part};
    for (int row = 0; !culprit && row < part->rows; row++) {
      if (!matrix_encode_rows(scratch + columns, &scale, format, &rows, row, 1, scratch, error))
        culprit = part;
    }
  }
  free(scratch);
  return blame(culprit ? culprit : join->parts, error);
}

static bool load_matrix(Load *load, const Join *join, Error *error) {
  const Source *first = join->parts;
  char name[4 * sizeof first->name];
  for (int i = 0, at = 0; i < join->count && at < (int)sizeof name; i++)
    at += snprintf(name + at, sizeof name - at, "%s%s", i ? " + " : "", join->parts[i].name);
  const MatrixSource rows = {name, join->outputs, first->columns, read_rows, &(RowReader){load, join}};
  if (load->backend->load_matrix(load->backend, place_of(load, first), &rows, load->options->format, error))
    return true;
  return error->kind == ERROR_NUMERIC && join->count > 1 ? blame_part(join, load->options->format, error)
                                                         : blame(first, error);
}

static bool check_finite(const Join *join, const float *values, size_t count, Error *error) {
  for (size_t i = 0; i < count; i++) {
    if (isfinite(values[i])) continue;
    const Source *source = join->count > 1 ? join_origin(join, (int)i).part : join->parts;
    source_report_not_finite(source, error);
    return blame(source, error);
  }
  return true;
}

static bool load_vector(Load *load, const Join *join, Error *error) {
  const size_t count = join_elements(join);
  float *values = allocate_aligned(count, sizeof *values, error);
  if (!values) return false;
  join_read_all(join, values);
  if (load->equalizer.qkv_rows) equalize_apply(&load->equalizer, join, 0, join->outputs, values);
  const Role role = join->parts->spec->role;
  if (load->levelling.mean && (role == ROLE_FINAL_GAIN || role == ROLE_FINAL_BIAS)) {
    for (size_t i = 0; i < count; i++) values[i] *= load->levelling.scale[i];
  }
  const bool loaded =
      check_finite(join, values, count, error) &&
      load->backend->load_vector(load->backend, place_of(load, join->parts), values, count, error);
  free(values);
  return loaded;
}

static bool load_frequencies(Load *load, Error *error) {
  const ModelConfig *config = load->config;
  if (!config->family->frequency) return true;
  const int pairs = config->shape.head_size / 2;
  float *values = allocate((size_t)pairs, sizeof *values, error);
  if (!values) return false;
  // The other pairs keep a frequency of 0, which leaves them as they are.
  for (int i = 0; i < config->rope.width / 2; i++) values[i] = config->family->frequency(config, i);
  const bool loaded =
      load->backend->load_vector(load->backend, &load->weights.frequencies, values, (size_t)pairs, error);
  free(values);
  return loaded;
}

static bool report(const Load *load, uint64_t done, uint64_t total, Error *error) {
  const ModelLoadOptions *options = load->options;
  return !options->progress || options->progress(options->progress_context, done, total) ||
         FAIL(error, ERROR_CANCELLED, "loading the model was cancelled");
}

// Measures a layer's scales when `index` is its first source. Random columns are equal as they are.
static bool enter_layer(Load *load, size_t index, Error *error) {
  const Source *source = &load->inventory->sources[index];
  const bool equalizes =
      weight_is_quantized(load->options->format) && load->config->family->equalizes && source->tensor;
  if (!equalizes || source->layer < 0 || source[-1].layer == source->layer) return true;
  return equalize_measure(&load->equalizer, source, load->inventory->count - index, load->config,
                          load->options->pool, error);
}

static bool load_sources(Load *load, Error *error) {
  const Inventory *inventory = load->inventory;
  uint64_t done = 0, total = 0;
  for (size_t i = 0; i < inventory->count; i++) total += source_elements(&inventory->sources[i]);
  for (size_t i = 0; i < inventory->count;) {
    const Join join = join_at(&inventory->sources[i], inventory->count - i, load->config);
    if (!report(load, done, total, error) || !enter_layer(load, i, error)) return false;
    const bool loaded =
        is_matrix(join.parts) ? load_matrix(load, &join, error) : load_vector(load, &join, error);
    for (int part = 0; part < join.count; part++) source_release(&join.parts[part]);
    if (!loaded) return false;
    done += join_elements(&join);
    i += (size_t)join.count;
  }
  if (inventory->head == inventory->embedding) load->weights.head = load->weights.embedding;
  return report(load, done, total, error);
}

static bool measure_head(Load *load, int sampleable, Error *error) {
  const Source *head = load->inventory->head;
  return level_measure(&load->levelling, head, sampleable, load->options->pool, error) || blame(head, error);
}

static bool load_levels(Load *load, Error *error) {
  Backend *backend = load->backend;
  const Levelling *from = &load->levelling;
  const size_t width = (size_t)load->inventory->head->columns;
  if (!backend->load_vector(backend, &load->weights.head_level.shift, from->shift, width, error))
    return false;
  if (load->inventory->head != load->inventory->embedding) return true;
  Level *level = &load->weights.embedding_level;
  return backend->load_vector(backend, &level->mean, from->mean, width, error) &&
         backend->load_vector(backend, &level->scale, from->scale, width, error);
}

static size_t stored_bytes(const Load *load, bool levelled) {
  const Inventory *inventory = load->inventory;
  const size_t level_vectors = !levelled ? 0 : inventory->head == inventory->embedding ? 3 : 1;
  size_t bytes = level_vectors * inventory->head->columns * sizeof(float);
  if (load->config->family->frequency) bytes += load->config->shape.head_size / 2 * sizeof(float);
  for (size_t i = 0; i < inventory->count; i++) {
    const Source *source = &inventory->sources[i];
    const WeightFormat format = is_matrix(source) ? load->options->format : (WeightFormat){.type = DTYPE_F32};
    const size_t scale_bytes = weight_is_quantized(format) ? sizeof(float) : 0;
    bytes += source->rows * (weight_row_bytes(format, source->columns) + scale_bytes);
  }
  return bytes;
}

static bool load_weights(Load *load, const PlanShape *shape, Error *error) {
  Backend *backend = load->backend;
  const Source *head = load->inventory->head;
  const bool levelled =
      level_is_needed(head->update.rank ? DTYPE_F32 : source_dtype(head), load->options->format.type);
  if (backend->reserve && !backend->reserve(backend, stored_bytes(load, levelled), error)) return false;
  if (levelled && (!measure_head(load, shape->sampleable, error) || !load_levels(load, error))) return false;
  load->weights.layers = allocate((size_t)shape->layers, sizeof(LayerWeights), error);
  return load->weights.layers && load_frequencies(load, error) && load_sources(load, error);
}

bool model_load(Plan *plan, const Inventory *inventory, const ModelConfig *config, Backend *backend,
                const ModelLoadOptions *options, Error *error) {
  *plan = (Plan){.shape = config->shape};
  if (options->sampleable > 0)
    plan->shape.sampleable = min_int(options->sampleable, config->shape.vocabulary);
  Load load = {.inventory = inventory, .config = config, .options = options, .backend = backend};
  bool loaded = load_weights(&load, &plan->shape, error);
  if (loaded) config->family->forward(plan, config, &load.weights);
  if (plan->out_of_memory)
    loaded = FAIL(error, ERROR_MEMORY, "out of memory while planning the forward pass");
  if (!loaded) plan_free(plan);
  free(load.weights.layers);
  free(load.levelling.mean);
  equalize_free(&load.equalizer);
  return loaded;
}
