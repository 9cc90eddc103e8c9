#include "models/load/upload.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "models/load/centre.h"
#include "models/load/equalize.h"
#include "models/load/level.h"
#include "models/load/own_codes.h"

typedef struct {
  const Inventory *inventory;
  const ModelConfig *config;
  const ModelLoadOptions *options;
  Backend *backend;
  Levelling levelling;  // all NULL if the head is stored as it came
  Equalizer equalizer;  // of the layer in hand; all NULL if layers are stored as they came
  ModelWeights weights;
  const float *final_gain, *final_bias;  // as they came, if the head's have scales folded in
} Load;

static bool is_matrix(const Source *source) {
  const Role role = source->spec->role;
  return role == ROLE_EMBEDDING || role == ROLE_HEAD || role == ROLE_MATRIX;
}

// Four bits in QKV would double the whole model's error, so it stays in INT8, as the head does.
static WeightFormat format_of(const Load *load, const Source *source) {
  if (!is_matrix(source)) return weight_format(DTYPE_F32);
  const bool takes_int4 =
      source->spec->role == ROLE_MATRIX && source->spec->offset != offsetof(LayerWeights, qkv);
  return load->options->format.type == DTYPE_I4 && !takes_int4 ? weight_format(DTYPE_I8)
                                                               : load->options->format;
}

// Whether a quantized checkpoint's matrix stays as it is. It is decoded for f32, which is for checking, and
// to be quantized in another way.
static bool keeps_codes(const Load *load, const Join *join) {
  const DType own = join_own_type(join), asked = load->options->format.type;
  if (own == DTYPE_F32 || asked == DTYPE_F32) return false;
  return !weight_is_quantized(load->options->format) || own == asked ||
         own == format_of(load, join->parts).type;
}

static WeightFormat stored_format(const Load *load, const Join *join) {
  return keeps_codes(load, join) ? weight_format(join_own_type(join)) : format_of(load, join->parts);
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

// Attention gives whole scores RoPE's scale, so the queries that RoPE does not turn must cancel it. `values`
// is [count, columns]: that many of the join's outputs, from `first`.
static void cancel_rope_scale(const Join *join, int first, int count, int columns, float *values) {
  const ModelConfig *config = join->config;
  const size_t offset = join->parts->spec->offset;
  const bool is_qkv = offset == offsetof(LayerWeights, qkv) || offset == offsetof(LayerWeights, qkv_bias);
  if (join->parts->layer < 0 || !is_qkv || !config->rope.width || config->rope.score_scale == 1) return;
  for (int i = first; i < min_int(first + count, family_extent(config, EXTENT_QUERIES));
       i++, values += columns) {
    if (i % config->shape.head_size < config->rope.width) continue;
    for (int j = 0; j < columns; j++) values[j] /= config->rope.score_scale;
  }
}

typedef struct {
  const Load *load;
  const Join *join;
} RowReader;

static void read_rows(const void *context, int first, int count, float *out) {
  const Load *load = ((const RowReader *)context)->load;
  const Join *join = ((const RowReader *)context)->join;
  join_read_rows(join, first, count, out);
  cancel_rope_scale(join, first, count, join->parts->columns, out);
  if (load->levelling.mean && join->parts == load->inventory->head)
    level_rows(&load->levelling, out, count, join->parts->columns);
  if (load->equalizer.qkv_rows) equalize_apply(&load->equalizer, join, first, count, out);
}

static void read_groups(const void *context, int first, int count, Int4Group *out) {
  const Join *join = ((const RowReader *)context)->join;
  const int groups = int4_groups(join->parts->columns);
  for (int row = first; row < first + count; row++, out += groups) {
    float factor = 1;
    cancel_rope_scale(join, row, 1, 1, &factor);
    join_read_groups(join, row, out);
    for (int i = 0; i < groups; i++) out[i].scale *= factor;
  }
}

static float read_int8(const void *context, int row, int8_t *out) {
  const Join *join = ((const RowReader *)context)->join;
  float scale = join_read_int8(join, row, out);
  cancel_rope_scale(join, row, 1, 1, &scale);
  return scale;
}

static void read_source(const void *source, int first, int count, float *out) {
  source_read(source, first, count, out);
}

// A back end names a faulty matrix by all its tensors; this finds the one at fault.
static bool blame_part(const Join *join, WeightFormat format, Error *error) {
  const int columns = join->parts->columns;
  Error ignored;
  float *scratch = allocate(columns * sizeof(float) + weight_encoded_bytes(format, columns), 1, &ignored),
        scale = 0;
  const Source *culprit = NULL;
  for (int i = 0; scratch && !culprit && i < join->count; i++) {
    const Source *part = &join->parts[i];
    const MatrixSource rows = {part->name, part->rows, columns, read_source, .context = part};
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
  const bool keeps = keeps_codes(load, join);
  const MatrixSource rows = {.name = name,
                             .rows = join->outputs,
                             .columns = first->columns,
                             .read_rows = read_rows,
                             .context = &(RowReader){load, join},
                             .read_groups = keeps ? read_groups : NULL,
                             .read_int8 = keeps ? read_int8 : NULL};
  const WeightFormat format = stored_format(load, join);
  if (load->backend->load_matrix(load->backend, place_of(load, first), &rows, format, error)) return true;
  return error->kind == ERROR_NUMERIC && join->count > 1 ? blame_part(join, format, error)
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

static void complete_gains(const Join *join, float *values, size_t count) {
  const TensorSpec *spec = join->parts->spec;
  if (spec->role != ROLE_GAIN && spec->role != ROLE_FINAL_GAIN) return;
  const bool ends_branch = spec->role == ROLE_GAIN && (spec->offset == offsetof(LayerWeights, out_gain) ||
                                                       spec->offset == offsetof(LayerWeights, down_gain));
  const float scale = ends_branch && join->config->branch_scale != 0 ? join->config->branch_scale : 1;
  for (size_t i = 0; i < count; i++) values[i] = (values[i] + join->config->gain_offset) * scale;
}

static bool head_scales_norm(const Load *load, bool levelled) {
  return levelled || load->config->logit_scale != 0;
}

// Embeddings need the final norm as it came, so that is loaded too.
static bool fold_head_scales(Load *load, Role role, float *values, size_t count, Error *error) {
  if ((role != ROLE_FINAL_GAIN && role != ROLE_FINAL_BIAS) || !head_scales_norm(load, load->levelling.mean))
    return true;
  const float **unfolded = role == ROLE_FINAL_GAIN ? &load->final_gain : &load->final_bias;
  if (!load->backend->load_vector(load->backend, unfolded, values, count, error)) return false;
  for (size_t i = 0; i < count; i++) {
    if (load->levelling.mean) values[i] *= load->levelling.scale[i];
    if (load->config->logit_scale != 0) values[i] *= load->config->logit_scale;
  }
  return true;
}

static bool load_vector(Load *load, const Join *join, Error *error) {
  const size_t count = join_elements(join);
  float *values = allocate_aligned(count, sizeof *values, error);
  if (!values) return false;
  join_read_all(join, values);
  cancel_rope_scale(join, 0, join->outputs, 1, values);
  complete_gains(join, values, count);
  if (load->equalizer.qkv_rows) equalize_apply(&load->equalizer, join, 0, join->outputs, values);
  const bool loaded =
      fold_head_scales(load, join->parts->spec->role, values, count, error) &&
      check_finite(join, values, count, error) &&
      load->backend->load_vector(load->backend, place_of(load, join->parts), values, count, error);
  free(values);
  return loaded;
}

static bool load_frequencies(Load *load, const Rope *rope, const float **out, Error *error) {
  if (!rope->width) return true;
  const int pairs = load->config->shape.head_size / 2;
  float *values = allocate((size_t)pairs, sizeof *values, error);
  if (!values) return false;
  // The other pairs keep a frequency of 0, which leaves them as they are.
  for (int i = 0; i < rope->width / 2; i++) values[i] = rope_frequency(rope, i);
  const bool loaded = load->backend->load_vector(load->backend, out, values, (size_t)pairs, error);
  free(values);
  return loaded;
}

static bool report(const Load *load, uint64_t done, uint64_t total, Error *error) {
  const ModelLoadOptions *options = load->options;
  return !options->progress || options->progress(options->progress_context, done, total) ||
         FAIL(error, ERROR_CANCELLED, "loading the model was cancelled");
}

// Measures a layer's scales when `index` is its first source. Random columns are equal as they are, and
// a checkpoint's own codes cannot be rescaled by column.
static bool enter_layer(Load *load, size_t index, Error *error) {
  const Source *source = &load->inventory->sources[index];
  const bool equalizes =
      weight_is_quantized(load->options->format) && load->config->family->equalizes && source->tensor;
  if (!equalizes || source->layer < 0 || source[-1].layer == source->layer) return true;
  const size_t available = load->inventory->count - index;
  equalize_free(&load->equalizer);
  for (size_t i = 0; i < available && source[i].layer == source->layer;) {
    const Join join = join_at(&source[i], available - i, load->config);
    if (keeps_codes(load, &join)) return true;
    i += (size_t)join.count;
  }
  return equalize_measure(&load->equalizer, source, available, load->config, load->options->pool, error);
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

static bool load_head_level(Load *load, Error *error) {
  return load->backend->load_vector(load->backend, &load->weights.head_level.shift, load->levelling.shift,
                                    (size_t)load->config->shape.width, error);
}

static bool embedding_has_level(const Load *load, bool levelled) {
  return (levelled && load->inventory->head == load->inventory->embedding) ||
         load->config->embedding_scale != 0;
}

// It undoes a tied head's levelling, and applies the config's scale.
static bool load_embedding_level(Load *load, Error *error) {
  const size_t width = (size_t)load->config->shape.width;
  const bool is_levelled = load->levelling.mean && load->inventory->head == load->inventory->embedding;
  const float factor = load->config->embedding_scale != 0 ? load->config->embedding_scale : 1;
  float *mean = allocate(2 * width, sizeof(float), error);
  if (!mean) return false;
  float *scale = mean + width;
  for (size_t i = 0; i < width; i++) {
    mean[i] = is_levelled ? factor * load->levelling.mean[i] : 0;
    scale[i] = is_levelled ? factor * load->levelling.scale[i] : factor;
  }
  Backend *backend = load->backend;
  Level *level = &load->weights.embedding_level;
  const bool loaded = backend->load_vector(backend, &level->mean, mean, width, error) &&
                      backend->load_vector(backend, &level->scale, scale, width, error);
  free(mean);
  return loaded;
}

static bool centres_keys(const Load *load) {
  const ModelConfig *config = load->config;
  return config->family->centres_keys && config->rope.width < config->shape.head_size &&
         load->options->dtype != DTYPE_F32;
}

static size_t stored_bytes(const Load *load, bool levelled) {
  const Inventory *inventory = load->inventory;
  const ModelConfig *config = load->config;
  size_t floats = (size_t)(levelled + 2 * embedding_has_level(load, levelled)) * config->shape.width;
  if (config->rope.width) floats += config->shape.head_size / 2;
  if (config->local_rope.width) floats += config->shape.head_size / 2;
  if (centres_keys(load)) floats += (size_t)config->shape.layers * family_extent(config, EXTENT_QKV);
  size_t bytes = floats * sizeof(float);
  for (size_t i = 0; i < inventory->count;) {
    const Join join = join_at(&inventory->sources[i], inventory->count - i, config);
    const WeightFormat format = stored_format(load, &join);
    const size_t scale_bytes = weight_is_quantized(format) ? sizeof(float) : 0;
    for (const Source *part = join.parts; part < join.parts + join.count; part++, i++)
      bytes += part->rows * (weight_row_bytes(format, part->columns) + scale_bytes);
    const Role role = join.parts->spec->role;
    if ((role == ROLE_FINAL_GAIN || role == ROLE_FINAL_BIAS) && head_scales_norm(load, levelled))
      bytes += join.parts->columns * sizeof(float);
  }
  return bytes;
}

static bool load_weights(Load *load, const PlanShape *shape, Error *error) {
  Backend *backend = load->backend;
  const Source *head = load->inventory->head;
  const bool levelled =
      level_is_needed(head->update.rank ? DTYPE_F32 : source_dtype(head), format_of(load, head).type);
  if (backend->reserve && !backend->reserve(backend, stored_bytes(load, levelled), error)) return false;
  if (levelled && (!measure_head(load, shape->sampleable, error) || !load_head_level(load, error)))
    return false;
  if (embedding_has_level(load, levelled) && !load_embedding_level(load, error)) return false;
  load->weights.layers = allocate((size_t)shape->layers, sizeof(LayerWeights), error);
  return load->weights.layers &&
         load_frequencies(load, &load->config->rope, &load->weights.frequencies, error) &&
         load_frequencies(load, &load->config->local_rope, &load->weights.local_frequencies, error) &&
         load_sources(load, error);
}

// Gives each QKV stage a new bias, from which that layer's typical key is taken.
static bool load_centred_biases(Load *load, Plan *plan, Error *error) {
  const Inventory *inventory = load->inventory;
  const size_t outputs = (size_t)family_extent(load->config, EXTENT_QKV), layers = (size_t)plan->shape.layers;
  float *biases = allocate(layers * outputs, sizeof *biases, error);
  if (!biases) return false;
  for (size_t i = 0; i < inventory->count;) {
    const Join join = join_at(&inventory->sources[i], inventory->count - i, load->config);
    i += (size_t)join.count;
    if (join.parts->layer < 0 || join.parts->spec->offset != offsetof(LayerWeights, qkv_bias)) continue;
    float *bias = biases + join.parts->layer * outputs;
    join_read_all(&join, bias);
    cancel_rope_scale(&join, 0, join.outputs, 1, bias);
    source_release(join.parts);
  }
  bool loaded = centre_keys(biases, load->backend, plan, load->options->dtype, load->config, error);
  for (Stage *stage = plan->stages; loaded && stage < plan->stages + plan->count; stage++) {
    if (stage_appends(stage))
      loaded = load->backend->load_vector(load->backend, &stage->bias, biases + stage->layer * outputs,
                                          outputs, error);
  }
  free(biases);
  return loaded;
}

static Norm final_norm(const Load *load, const Plan *plan) {
  const Norm head = plan->stages[plan_tail(plan).first_on_outputs].norm;
  return load->final_gain ? (Norm){load->final_gain, load->final_bias, head.epsilon, head.rms} : head;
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
  if (loaded) plan->final_norm = final_norm(&load, plan);
  loaded = loaded && (!centres_keys(&load) || load_centred_biases(&load, plan, error));
  if (!loaded) plan_free(plan);
  free(load.weights.layers);
  free(load.levelling.mean);
  equalize_free(&load.equalizer);
  return loaded;
}
