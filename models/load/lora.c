#include "models/load/lora.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/mistakes.h"

typedef enum {
  PART_A,
  PART_B,
  PART_MAGNITUDE,  // DoRA's
  // Of these three, the first that is there replaces the model's tensor.
  PART_WHOLE,    // a weight or bias that was trained as a whole
  PART_COPY,     // the same again, which save_embedding_layers adds
  PART_WRAPPED,  // the model's own, which peft has wrapped
  PART_COUNT
} Part;

// What follows a module's name in the adapter, and in the checkpoint. The first that matches counts.
static const struct {
  const char *ending, *parameter;
  Part part;
} ENDINGS[] = {
    {".lora_A.weight", ".weight", PART_A},
    {".lora_B.weight", ".weight", PART_B},
    {".lora_embedding_A", ".weight", PART_A},
    {".lora_embedding_B", ".weight", PART_B},
    {".lora_magnitude_vector", ".weight", PART_MAGNITUDE},
    {".base_layer.weight", ".weight", PART_WRAPPED},
    {".base_layer.bias", ".bias", PART_WRAPPED},
    {".original_module.weight", ".weight", PART_WRAPPED},
    {".modules_to_save.weight", ".weight", PART_COPY},
    {".weight", ".weight", PART_WHOLE},
    {".bias", ".bias", PART_WHOLE},
};

// The adapter's tensors for one source.
typedef struct {
  const Tensor *parts[PART_COUNT];
  char module[JSON_EXCERPT_BYTES];  // as the config names it; empty if there are no tensors
} Change;

static bool sort_tensor(Change *changes, const Inventory *inventory, const Family *family,
                        const Tensor *tensor, Error *error) {
  static const char prefix[] = "base_model.model.";
  const char *name = tensor->name + (strncmp(tensor->name, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0);
  for (size_t i = 0; i < COUNT_OF(ENDINGS); i++) {
    if (!path_has_suffix(name, ENDINGS[i].ending)) continue;
    const Excerpt module = json_excerpt_bytes(name, strlen(name) - strlen(ENDINGS[i].ending));
    char parameter[2 * sizeof module.text];
    snprintf(parameter, sizeof parameter, "%s%s", module.text, ENDINGS[i].parameter);
    const Source *source = inventory_find(inventory, family, parameter);
    if (!source) break;
    Change *change = &changes[source - inventory->sources];
    const Tensor **place = &change->parts[ENDINGS[i].part];
    if (*place) {
      return FAIL(error, ERROR_FILE, "%s: tensor %s repeats %s; keep one", tensor->file,
                  json_excerpt(tensor->name).text, json_excerpt((*place)->name).text);
    }
    *place = tensor;
    memcpy(change->module, module.text, sizeof change->module);
    return tensor_check_float(tensor, error);
  }
  return FAIL(error, ERROR_FILE,
              "%s: tensor %s adapts no part of this %s model; use the model that the adapter was trained on",
              tensor->file, json_excerpt(tensor->name).text, family->name);
}

static bool replace_tensor(Source *source, const Family *family, const Tensor *tensor, Error *error) {
  source->tensor = tensor;
  source->transposed = family->either_layout && source->spec->role == ROLE_MATRIX;  // as transformers has it
  return inventory_check_shape(source, family, "use the model that the adapter was trained on", error);
}

// A factor is [outer, rank] or [rank, outer], and `rank_axis` says which.
static bool check_factor(const Tensor *tensor, int rank_axis, int rank, int outer, Error *error) {
  if (tensor->rank != 2) {
    return FAIL(error, ERROR_FILE, "%s: tensor %s has %zu dimensions, not 2", tensor->file,
                json_excerpt(tensor->name).text, tensor->rank);
  }
  if (tensor->shape[rank_axis] != rank) {
    return FAIL(error, ERROR_FILE,
                "%s: tensor %s has rank %" PRId64 ", but " ADAPTER_CONFIG
                "'s r or rank_pattern calls for %d; use the config saved with these weights",
                tensor->file, json_excerpt(tensor->name).text, tensor->shape[rank_axis], rank);
  }
  return tensor->shape[!rank_axis] == outer ||
         FAIL(error, ERROR_FILE,
              "%s: dimension %d of tensor %s is %" PRId64
              ", but the model's is %d; use the model that the adapter was trained on",
              tensor->file, !rank_axis, json_excerpt(tensor->name).text, tensor->shape[!rank_axis], outer);
}

// A new array of the source's values times `scale`.
static float *read_scaled(Source source, float scale, Error *error) {
  float *values = allocate_aligned(source_elements(&source), sizeof *values, error);
  if (!values) return NULL;
  source_read(&source, 0, source.rows, values);
  bool is_finite = true;
  for (size_t i = 0; i < source_elements(&source); i++) {
    values[i] *= scale;
    is_finite &= isfinite(values[i]) != 0;
  }
  if (is_finite) return values;
  error_set(error, ERROR_NUMERIC, "%s: tensor %s holds a NaN or an infinity; the adapter is damaged",
            source.tensor->file, json_excerpt(source.tensor->name).text);
  free(values);
  return NULL;
}

static bool is_embedding(const Source *source) {
  return source->spec->role == ROLE_EMBEDDING || source->spec->role == ROLE_POSITIONS;
}

static bool read_norms(Source *source, const Change *change, const Adapter *adapter, Error *error) {
  const Tensor *tensor = change->parts[PART_MAGNITUDE];
  if (!tensor && !adapter->uses_dora) return true;
  if (is_embedding(source))
    return JSON_FAIL(error, ERROR_UNSUPPORTED, &adapter->config, "use_dora",
                     "is not supported for an embedding");
  if (!tensor || !adapter->uses_dora || tensor->rank != 1 || tensor->shape[0] != source->rows) {
    return FAIL(error, ERROR_FILE,
                "%s: %s must have a lora_magnitude_vector of %d if, and only if, use_dora is true",
                adapter->weights.path, change->module, source->rows);
  }
  source->update.norms =
      read_scaled((Source){.tensor = tensor, .rows = 1, .columns = source->rows}, 1, error);
  return source->update.norms != NULL;
}

static bool read_update(Source *source, const Change *change, const Adapter *adapter, Error *error) {
  const Tensor *a = change->parts[PART_A], *b = change->parts[PART_B];
  if (!a && !b && !change->parts[PART_MAGNITUDE]) return true;
  if (!a || !b) {
    return FAIL(error, ERROR_FILE, "%s: %s has no lora_%s; save the adapter again", adapter->weights.path,
                change->module, a ? "B" : "A");
  }
  if (source_is_vector(source))
    return FAIL(error, ERROR_FILE, "%s: %s is no matrix, so it takes no factors", a->file, change->module);
  // An embedding's rows are its module's inputs, so its update is the transpose of B A.
  const bool is_table = is_embedding(source);
  const int inputs = is_table ? source->rows : source->columns,
            outputs = is_table ? source->columns : source->rows;
  AdapterModule module;
  if (!adapter_module(&module, adapter, change->module, source->layer, error) ||
      !check_factor(a, 0, module.rank, inputs, error) || !check_factor(b, 1, module.rank, outputs, error)) {
    return false;
  }
  const Source left = {
      .tensor = is_table ? a : b, .rows = source->rows, .columns = module.rank, .transposed = is_table};
  const Source right = {
      .tensor = is_table ? b : a, .rows = module.rank, .columns = source->columns, .transposed = is_table};
  Update *update = &source->update;
  update->rank = module.rank;
  update->left = read_scaled(left, module.scale, error);
  if (update->left) update->right = read_scaled(right, 1, error);
  return update->right && read_norms(source, change, adapter, error);
}

// In peft the factors of a tied table change only their own side. The table under them stays shared, but one
// that was trained as a whole is a copy.
static void untie(Inventory *inventory, ModelConfig *config, Change *changes) {
  Source *tables[] = {inventory->embedding, inventory->head};
  Change *sides[] = {&changes[tables[0] - inventory->sources], &changes[tables[1] - inventory->sources]};
  if (!config->tied || (!*sides[0]->module && !*sides[1]->module)) return;
  config->tied = false;
  for (int i = 0; i < 2; i++) {
    if (!tables[i]->tensor) tables[i]->tensor = tables[!i]->tensor;
    if (!sides[i]->parts[PART_WRAPPED]) sides[i]->parts[PART_WRAPPED] = sides[!i]->parts[PART_WRAPPED];
  }
}

bool lora_attach(Inventory *inventory, ModelConfig *config, const Adapter *adapter, Error *error) {
  const Safetensors *contents = &adapter->weights.contents;
  if (contents->count == 0)
    return FAIL(error, ERROR_FILE, "%s: has no tensors; save the adapter again", adapter->weights.path);
  Change *changes = allocate(inventory->count, sizeof *changes, error);
  bool attached = changes != NULL;
  for (size_t i = 0; attached && i < contents->count; i++)
    attached = sort_tensor(changes, inventory, config->family, &contents->tensors[i], error);
  if (attached) untie(inventory, config, changes);
  for (size_t i = 0; attached && i < inventory->count; i++) {
    const Tensor *whole = NULL;
    for (Part part = PART_WHOLE; !whole && part < PART_COUNT; part++) whole = changes[i].parts[part];
    attached = (!whole || replace_tensor(&inventory->sources[i], config->family, whole, error)) &&
               read_update(&inventory->sources[i], &changes[i], adapter, error);
  }
  file_release(&adapter->weights.mapping);
  free(changes);
  return attached;
}
