#include "models/load/inventory.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/mistakes.h"
#include "models/load/lora.h"

static size_t count_specs(const TensorSpec *specs) {
  size_t count = 0;
  for (; specs->name; specs++) count += specs->role != ROLE_SKIPPED;
  return count;
}

static void list_specs(Inventory *out, const ModelConfig *config, const TensorSpec *specs, int layer) {
  for (const TensorSpec *spec = specs; spec->name; spec++) {
    if (spec->role == ROLE_SKIPPED || (spec->needs & ~config->features)) continue;
    Source *source = &out->sources[out->count++];
    *source = (Source){.spec = spec,
                       .layer = layer,
                       .rows = family_extent(config, spec->rows),
                       .columns = family_extent(config, spec->columns)};
    if (layer < 0) {
      snprintf(source->name, sizeof source->name, "%s", spec->name);
    } else {
      snprintf(source->name, sizeof source->name, "%s%d.%s", config->family->layer_prefix, layer, spec->name);
    }
    if (spec->role == ROLE_EMBEDDING) out->embedding = source;
    if (spec->role == ROLE_HEAD) out->head = source;
  }
}

bool inventory_list(Inventory *out, const ModelConfig *config, Error *error) {
  const Family *family = config->family;
  const size_t count =
      count_specs(family->model_tensors) + config->shape.layers * count_specs(family->layer_tensors);
  out->sources = allocate(count, sizeof(Source), error);
  if (!out->sources) return false;
  list_specs(out, config, family->model_tensors, -1);
  for (int layer = 0; layer < config->shape.layers; layer++)
    list_specs(out, config, family->layer_tensors, layer);
  return true;
}

static bool skip_prefix(const char **name, const char *prefix) {
  const bool found = strncmp(*name, prefix, strlen(prefix)) == 0;
  if (found) *name += strlen(prefix);
  return found;
}

// The table's entry for a checkpoint's name, or NULL.
static const TensorSpec *find_spec(int *layer, const Family *family, const char *name) {
  for (const char *const *prefix = family->prefixes; *prefix;) {
    prefix = skip_prefix(&name, *prefix) ? family->prefixes : prefix + 1;
  }
  const TensorSpec *spec = family->model_tensors;
  *layer = -1;
  if (skip_prefix(&name, family->layer_prefix)) {
    const size_t digits = strspn(name, "0123456789");
    if (digits == 0 || digits > 9 || name[digits] != '.') return NULL;
    *layer = (int)strtol(name, NULL, 10);
    name += digits + 1;
    spec = family->layer_tensors;
  }
  while (spec->name && strcmp(spec->name, name) != 0 && !(spec->alias && strcmp(spec->alias, name) == 0))
    spec++;
  return spec->name ? spec : NULL;
}

Source *inventory_find(const Inventory *inventory, const Family *family, const char *name) {
  int layer = -1;
  const TensorSpec *spec = find_spec(&layer, family, name);
  for (Source *source = inventory->sources; source < inventory->sources + inventory->count; source++) {
    if (source->spec == spec && source->layer == layer) return source;
  }
  return NULL;
}

static const char *feature_field(const Family *family, unsigned feature) {
  if (feature == WITH_HEAD_NORM) return "model_type";
  if (family->bias_field) return family->bias_field;
  return feature == WITH_MLP_BIAS ? "mlp_bias" : "attention_bias";
}

static bool match_tensor(Inventory *inventory, const ModelConfig *config, const Tensor *tensor,
                         Error *error) {
  const Family *family = config->family;
  int layer = -1;
  const TensorSpec *spec = find_spec(&layer, family, tensor->name);
  const bool is_unwanted = !spec || (spec->needs & ~config->features);
  // AutoGPTQ gives every matrix a bias.
  if (tensor->is_auxiliary || (is_unwanted && config->quantization.method &&
                               path_has_suffix(tensor->name, ".bias") && tensor_is_zero(tensor)))
    return true;
  if (spec && is_unwanted) {
    return FAIL(error, ERROR_FILE,
                "%s: has tensor %s, but config.json's %s does not call for it; use the config saved with "
                "these weights",
                tensor->file, json_excerpt(tensor->name).text, feature_field(family, spec->needs));
  }
  if (!spec) {
    return FAIL(
        error, ERROR_UNSUPPORTED,
        "%s: tensor %s is no part of a %s language model; running without it could give wrong results",
        tensor->file, json_excerpt(tensor->name).text, family->name);
  }
  if (spec->role == ROLE_SKIPPED) return true;
  Source *source = inventory_find(inventory, family, tensor->name);
  if (source && source->tensor) {
    return FAIL(error, ERROR_FILE, "%s: tensor %s repeats %s of %s; keep one", tensor->file,
                json_excerpt(tensor->name).text, json_excerpt(source->tensor->name).text,
                source->tensor->file);
  }
  if (source) {
    source->tensor = tensor;
    return true;
  }
  return FAIL(error, ERROR_FILE,
              "%s: has tensor %s, but config.json's %s is %d; use the config saved with these weights",
              tensor->file, json_excerpt(tensor->name).text, family->layers_field, config->shape.layers);
}

static bool match_tensors(Inventory *inventory, const ModelConfig *config, Error *error) {
  const Checkpoint *checkpoint = &inventory->checkpoint;
  for (size_t i = 0; i < checkpoint->shard_count; i++) {
    const Safetensors *contents = &checkpoint->shards[i].contents;
    for (size_t j = 0; j < contents->count; j++) {
      if (!match_tensor(inventory, config, &contents->tensors[j], error)) return false;
    }
  }
  return true;
}

bool inventory_check_shape(const Source *source, const Family *family, const char *remedy, Error *error) {
  const Tensor *tensor = source->tensor;
  const TensorSpec *spec = source->spec;
  const size_t rank = source_is_vector(source) ? 1 : 2;
  if (tensor->rank != rank) {
    return FAIL(error, ERROR_FILE, "%s: tensor %s has %zu dimensions, not %zu", tensor->file,
                json_excerpt(tensor->name).text, tensor->rank, rank);
  }
  for (size_t i = 0; i < rank; i++) {
    const bool is_rows = rank == 2 && (i == 0) != source->transposed;
    const int expected = is_rows ? source->rows : source->columns;
    if (tensor->shape[i] == expected) continue;
    return FAIL(error, ERROR_FILE,
                "%s: dimension %zu of tensor %s is %" PRId64 ", but config.json's %s calls for %d; %s",
                tensor->file, i, json_excerpt(tensor->name).text, tensor->shape[i],
                family->extent_fields[is_rows ? spec->rows : spec->columns], expected, remedy);
  }
  return true;
}

static bool check_size(const Source *source, size_t available, const char *file, Error *error) {
  const Join join = join_at(source, available, NULL);
  return join_elements(&join) <= INT_MAX ||
         FAIL(error, ERROR_UNSUPPORTED, "%s: tensor %s%s has %zu elements, above the limit of %d", file,
              json_excerpt(source->tensor ? source->tensor->name : source->name).text,
              join.count > 1 ? ", with those joined to it," : "", join_elements(&join), INT_MAX);
}

// The first matrix decides the layout of all, since a square one cannot tell its own. Beside quantized ones,
// which are [out, in], the others are as transformers saves them.
static bool check_tensors(Inventory *inventory, const Family *family, Error *error) {
  const Source *first_matrix = NULL;
  for (size_t i = 0; i < inventory->count; i++) {
    Source *source = &inventory->sources[i];
    if (!source->tensor) continue;
    if (source->spec->role == ROLE_MATRIX && family->either_layout) {
      if (!first_matrix) first_matrix = source;
      const Tensor *first = first_matrix->tensor;
      source->transposed = !source->tensor->packed && (first->packed || first->shape[0] < first->shape[1]);
    }
    if (!tensor_check_float(source->tensor, error) ||
        !inventory_check_shape(source, family, "use the config saved with these weights", error) ||
        !check_size(source, inventory->count - i, source->tensor->file, error))
      return false;
  }
  return true;
}

static bool is_optional_bias(const Source *source) {
  return !source->spec->needs && (source->spec->role == ROLE_BIAS || source->spec->role == ROLE_FINAL_BIAS);
}

static bool check_complete(const Inventory *inventory, const ModelConfig *config, const Notices *notices,
                           Error *error) {
  const char *path = inventory->checkpoint.path;
  int layers = 0;
  bool has_bias = false, lacks_bias = false;
  for (size_t i = 0; i < inventory->count; i++) {
    const Source *source = &inventory->sources[i];
    if (source->tensor) layers = max_int(layers, source->layer + 1);
    has_bias |= source->tensor && is_optional_bias(source);
    lacks_bias |= !source->tensor && is_optional_bias(source);
  }
  if (layers != config->shape.layers) {
    return FAIL(error, ERROR_FILE,
                "%s: has %d layers, but config.json's %s is %d; use the config saved with these weights",
                path, layers, config->family->layers_field, config->shape.layers);
  }
  const bool has_table = inventory->embedding->tensor || inventory->head->tensor;
  for (size_t i = 0; i < inventory->count; i++) {
    const Source *source = &inventory->sources[i];
    const bool is_table = source == inventory->embedding || source == inventory->head;
    if (source->tensor || source == inventory->head || (is_optional_bias(source) && !has_bias) ||
        (is_table && has_table && config->tied))
      continue;
    return FAIL(error, ERROR_FILE, "%s: tensor %s is missing%s", path, source->name,
                is_optional_bias(source) ? ", though other biases are there; save the whole model again"
                : is_table && has_table
                    ? ", though config.json's tie_word_embeddings is false; set it to true if they are tied"
                    : "; save the whole model again");
  }
  if (lacks_bias) notice(notices, "%s: has no biases, so they are taken as zeros", path);
  return true;
}

static bool compare_tables(bool *equal, const Source *a, const Source *b, Error *error) {
  const size_t columns = (size_t)a->columns;
  float *rows = allocate(2 * columns, sizeof *rows, error);
  if (!rows) return false;
  *equal = true;
  for (int i = 0; i < a->rows && *equal; i++) {
    source_read(a, i, 1, rows);
    source_read(b, i, 1, rows + columns);
    *equal = memcmp(rows, rows + columns, columns * sizeof *rows) == 0;
  }
  source_release(a);
  source_release(b);
  free(rows);
  return true;
}

// The head follows the embedding in the list, so removing it moves no source that is pointed to.
static void tie(Inventory *inventory) {
  Source *embedding = inventory->embedding, *head = inventory->head;
  if (!embedding->tensor && head->tensor) {
    embedding->tensor = head->tensor;
    memcpy(embedding->name, head->name, sizeof head->name);
  }
  source_free_update(head);
  inventory->count--;
  memmove(head, head + 1, (size_t)(inventory->sources + inventory->count - head) * sizeof *head);
  inventory->head = embedding;
}

static bool settle_head(Inventory *inventory, const ModelConfig *config, const Notices *notices,
                        Error *error) {
  const Source *embedding = inventory->embedding, *head = inventory->head;
  bool tied = config->tied;
  if (embedding->tensor && head->tensor) {
    if (!compare_tables(&tied, embedding, head, error)) return false;
    if (!tied && config->tied) {
      notice(notices,
             "%s: %s differs from %s and is used as the head, though config.json says that they are tied",
             head->tensor->file, head->name, embedding->name);
    }
  }
  inventory->lacks_head = !tied && !source_exists(head);
  if (tied || inventory->lacks_head) tie(inventory);
  return true;
}

bool inventory_check_head(const Inventory *inventory, Error *error) {
  if (!inventory->lacks_head) return true;
  const TensorSpec *head = inventory->embedding->spec;
  while (head->role != ROLE_HEAD) head++;
  return FAIL(
      error, ERROR_FILE,
      "%s: tensor %s is missing, though config.json's tie_word_embeddings is false; set it to true if "
      "they are tied. A model without a head gives only embeddings",
      inventory->checkpoint.path, head->name);
}

static bool take_preset(Inventory *out, ModelConfig *config, const char *source, const Notices *notices,
                        Error *error) {
  if (!model_config_preset(config, source, notices, error) || !inventory_list(out, config, error))
    return false;
  for (size_t i = 0; i < out->count; i++) {
    out->sources[i].seed = (uint32_t)i + 1;
    out->sources[i].random_type = config->family->preset_dtype;
    if (!check_size(&out->sources[i], out->count - i, source, error)) return false;
  }
  return true;
}

static bool take_files(Inventory *out, ModelConfig *config, const char *source, const Notices *notices,
                       Error *error) {
  return checkpoint_open(&out->checkpoint, source, error) &&
         model_config_read(config, out->checkpoint.folder, notices, error) &&
         packed_gather(&out->checkpoint, &config->quantization, error) &&
         inventory_list(out, config, error) && match_tensors(out, config, error) &&
         check_tensors(out, config->family, error) && check_complete(out, config, notices, error);
}

static bool take_adapter(Inventory *out, ModelConfig *config, const Adapter *adapter, const Notices *notices,
                         Error *error) {
  const char *folder = out->checkpoint.folder;
  if (adapter) {
    return folder
               ? lora_attach(out, config, adapter, error)
               : FAIL(error, ERROR_USAGE, "a random model takes no adapter; name the adapter's base model");
  }
  if (folder && path_exists_in(folder, ADAPTER_CONFIG)) {
    notice(notices,
           "%s: the LoRA adapter beside the weights is not applied; to apply it, give that folder to the "
           "lora option",
           folder);
  }
  return true;
}

bool inventory_open(Inventory *out, ModelConfig *config, const char *source, const Adapter *adapter,
                    const Notices *notices, Error *error) {
  *out = (Inventory){0};
  const bool taken = model_is_preset(source) ? take_preset(out, config, source, notices, error)
                                             : take_files(out, config, source, notices, error);
  if (!taken || !take_adapter(out, config, adapter, notices, error) ||
      !settle_head(out, config, notices, error))
    return false;
  for (size_t i = 0; i < out->count; i++) {
    if (source_exists(&out->sources[i])) out->parameters += source_elements(&out->sources[i]);
  }
  return true;
}

void inventory_free_updates(Inventory *inventory) {
  for (size_t i = 0; i < inventory->count; i++) source_free_update(&inventory->sources[i]);
}

void inventory_close(Inventory *inventory) {
  inventory_free_updates(inventory);
  free(inventory->sources);
  checkpoint_close(&inventory->checkpoint);
}
