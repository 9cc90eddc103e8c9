#include "models/load/model.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "models/load/upload.h"

_Static_assert((int)MODEL_MAX_EOS_TOKENS == (int)CONFIG_MAX_EOS_TOKENS,
               "ModelInfo holds every id that a config may");

struct Model {
  Checkpoint checkpoint;  // empty for random weights
  ModelConfig config;
  Inventory inventory;
  ModelTensor *tensors;
  ModelInfo info;
};

static const char preset_prefix[] = "random:";

bool model_is_preset(const char *source) {
  return strncmp(source, preset_prefix, strlen(preset_prefix)) == 0;
}

static bool read_config(ModelConfig *config, const char *folder, const Notices *notices, Error *error) {
  if (!path_exists_in(folder, "config.json")) {
    return FAIL(error, ERROR_FILE, "%s: has no config.json; put the model's beside its weights", folder);
  }
  char *path = path_join(folder, "config.json", error);
  Json json = {0};
  const bool read = path && json_read_file(&json, path, CONFIG_MAX_BYTES, error) &&
                    family_read_config(config, &json, notices, error);
  json_close(&json);
  free(path);
  return read;
}

bool model_check_config(const char *folder, Error *error) {
  ModelConfig config = {0};
  return read_config(&config, folder, NULL, error);
}

static bool read_generation_config(Model *model, const Notices *notices, Error *error) {
  ModelConfig *config = &model->config;
  const char *folder = model->checkpoint.folder;
  if (!path_exists_in(folder, "generation_config.json")) return true;
  char *path = path_join(folder, "generation_config.json", error);
  Json json = {0};
  const bool read =
      path && json_read_file(&json, path, CONFIG_MAX_BYTES, error) &&
      config_read_tokens(&config->tokens, &json, false, config->shape.vocabulary, notices, error);
  if (read) config_read_defaults(model->config.defaults, &json);
  json_close(&json);
  free(path);
  return read;
}

static bool open_files(Model *model, const char *source, const Notices *notices, Error *error) {
  return checkpoint_open(&model->checkpoint, source, notices, error) &&
         read_config(&model->config, model->checkpoint.folder, notices, error) &&
         read_generation_config(model, notices, error) &&
         inventory_take(&model->inventory, &model->config, &model->checkpoint, notices, error);
}

static bool open_preset(Model *model, const char *source, Error *error) {
  return family_read_preset(&model->config, source + strlen(preset_prefix), error) &&
         inventory_take(&model->inventory, &model->config, NULL, NULL, error);
}

static ModelTensor describe_tensor(const Source *source) {
  ModelTensor out = {
      source->tensor ? source->tensor->name : source->name, source_dtype(source), 1, {source->columns}};
  if (source->spec->rows != EXTENT_ONE) {
    out.rank = 2;
    out.shape[0] = source->transposed ? source->columns : source->rows;
    out.shape[1] = source->transposed ? source->rows : source->columns;
  }
  return out;
}

static bool describe(Model *model, Error *error) {
  const ModelConfig *config = &model->config;
  const Inventory *inventory = &model->inventory;
  model->tensors = allocate(inventory->count, sizeof(ModelTensor), error);
  if (!model->tensors) return false;
  ModelInfo *info = &model->info;
  *info = (ModelInfo){.family = config->family->name,
                      .folder = model->checkpoint.folder,
                      .is_random = !model->checkpoint.folder,
                      .shape = config->shape,
                      .context = config->context,
                      .bos_token = config->tokens.bos,
                      .eos_count = config->tokens.eos_count,
                      .tied = inventory->head == inventory->embedding,
                      .stored_dtype = source_dtype(inventory->head),
                      .default_dtype = config->family->default_dtype,
                      .tensors = model->tensors};
  memcpy(info->eos_tokens, config->tokens.eos, sizeof info->eos_tokens);
  memcpy(info->defaults, config->defaults, sizeof info->defaults);
  for (size_t i = 0; i < inventory->count; i++) {
    const Source *source = &inventory->sources[i];
    if (!source->tensor && !source->seed) continue;
    model->tensors[info->tensor_count++] = describe_tensor(source);
    info->parameters += source_elements(source);
  }
  return true;
}

Model *model_open(const char *source, const Notices *notices, Error *error) {
  Model *model = allocate(1, sizeof *model, error);
  if (!model) return NULL;
  const bool opened =
      model_is_preset(source) ? open_preset(model, source, error) : open_files(model, source, notices, error);
  if (opened && describe(model, error)) return model;
  model_close(model);
  return NULL;
}

void model_close(Model *model) {
  if (!model) return;
  free(model->tensors);
  free(model->inventory.sources);
  checkpoint_close(&model->checkpoint);
  free(model);
}

const ModelInfo *model_info(const Model *model) { return &model->info; }

bool model_load(Plan *plan, const Model *model, Backend *backend, const ModelLoadOptions *options,
                Error *error) {
  return load_inventory(plan, &model->inventory, &model->config, backend, options, error);
}
