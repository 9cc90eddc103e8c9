#include "engine/api/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/api/generation_rules.h"
#include "engine/api/status.h"
#include "engine/base/memory.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "models/load/own_codes.h"
#include "models/load/upload.h"

enum { MOST_PADDING_ROWS = 1024 };  // an embedding is rounded up by less

static bool open_cpu(minf_model *model, Error *error) {
  snprintf(model->device, sizeof model->device, "cpu");
  model->backend = cpu_backend_open(model->pool, CPU_ISA_BEST, error);
  return model->backend != NULL;
}

static bool open_cuda(minf_model *model, int index, Error *error) {
  const int count = cuda_device_count(error);
  if (count == 0) return false;
  if (index >= count) {
    return FAIL(error, ERROR_DEVICE, "there is no device cuda:%d; the last one here is cuda:%d", index,
                count - 1);
  }
  const char *limit = getenv("MINF_CUDA_CAPABILITY");
  if (limit && strcmp(limit, "75") != 0 && strcmp(limit, "89") != 0)
    return FAIL(error, ERROR_USAGE, "MINF_CUDA_CAPABILITY must be 75 or 89, or unset");
  const CudaConfig config = {.device = index, .max_capability = limit ? (int)strtol(limit, NULL, 10) : 0};
  snprintf(model->device, sizeof model->device, "cuda:%d", index);
  model->backend = cuda_backend_open(&config, model->pool, error);
  return model->backend != NULL;
}

static bool open_device(minf_model *model, const minf_options *options, Error *error) {
  model->pool = pool_open(option_int(options, OPTION_THREADS), error);
  if (!model->pool) return false;
  if (option_is(options, OPTION_DEVICE, "cpu")) return open_cpu(model, error);
  if (!option_is(options, OPTION_DEVICE, "auto")) {
    const char *colon = strchr(option_text(options, OPTION_DEVICE), ':');
    return open_cuda(model, colon ? (int)strtol(colon + 1, NULL, 10) : 0, error);
  }
  Error no_gpu;
  if (open_cuda(model, 0, &no_gpu)) {
    notice(options_notices(options), "device auto chose %s (%s), the first GPU", model->device,
           model->backend->name);
    return true;
  }
  notice(options_notices(options), "device auto chose the CPU: %s", no_gpu.message);
  return open_cpu(model, error);
}

// Drops each of the checkpoint's defaults that its option would refuse.
static bool check_defaults(minf_model *model, const Notices *notices, Error *error) {
  minf_options *trial = NULL;
  if (minf_options_create(&trial, NULL) != MINF_OK) return FAIL(error, ERROR_MEMORY, "out of memory");
  for (int i = 0; i < CONFIG_DEFAULTS; i++) {
    GenerationDefault *item = &model->config.defaults[i];
    if (!*item->value || minf_options_set(trial, item->option, item->value) == MINF_OK) continue;
    notice(notices, "%s/generation_config.json: %s: ignoring a value that the option %s does not take",
           model->inventory.checkpoint.folder, item->field, item->option);
    *item->value = '\0';
  }
  minf_options_free(trial);
  return true;
}

// An adapter's comes before its base model's.
static bool read_recipe(minf_model *model, const Notices *notices, Error *error) {
  const char *folder = model->source.adapter.folder;
  if (!folder || !path_exists_in(folder, RECIPE_MODULES)) folder = model->inventory.checkpoint.folder;
  return !folder || sentence_recipe_read(&model->recipe, folder, notices, error);
}

static bool open_checkpoint(minf_model *model, const minf_options *options, Error *error) {
  const HubFiles files = *option_text(options, OPTION_TOKENIZER) ? HUB_WEIGHTS : HUB_MODEL;
  ModelSource *source = &model->source;
  if (!source_open(source, model->name, files, options, error) ||
      !inventory_open(&model->inventory, &model->config, source_weights(source),
                      source->adapter.folder ? &source->adapter : NULL, options_notices(options), error))
    return false;
  const char *revision = option_text(options, OPTION_REVISION);
  if (strcmp(source->path, model->name) == 0 && *revision && strcmp(revision, "main") != 0)
    notice(options_notices(options), "revision %s is ignored, as %s is no hub model", revision, model->name);
  return check_defaults(model, options_notices(options), error) &&
         read_recipe(model, options_notices(options), error);
}

// A model trained with a tokenizer of its own often keeps the ids of the config that it was copied from.
static void reconcile_tokens(minf_model *model, const Notices *notices) {
  const Tokenizer *tokenizer = model->tokenizer->inner;
  SpecialTokens *tokens = &model->config.tokens;
  const int32_t bos = tokenizer_bos(tokenizer), eos = tokenizer_eos(tokenizer);
  if (bos >= 0 && bos < model->config.shape.vocabulary) {
    if (tokens->bos >= 0 && tokens->bos != bos)
      notice(notices, "the config's bos_token_id is %d, but the tokenizer's BOS is %d; using the tokenizer's",
             tokens->bos, bos);
    tokens->bos = bos;
  } else if (tokens->bos >= 0) {
    model->tokenizer->bos = tokens->bos;
  }
  bool is_stale = tokens->eos_count > 0 && tokens->eos_count < CONFIG_MAX_EOS_TOKENS;
  for (int i = 0; i < tokens->eos_count; i++) is_stale &= !tokenizer_is_special(tokenizer, tokens->eos[i]);
  if (is_stale && tokenizer_is_special(tokenizer, eos) && eos < model->config.shape.vocabulary) {
    notice(
        notices,
        "the config's eos_token_id %d is an ordinary token, so a text also ends at the tokenizer's EOS, %d",
        tokens->eos[0], eos);
    tokens->eos[tokens->eos_count++] = eos;
  }
}

// A model without a tokenizer still takes ids.
static bool open_tokenizer(minf_model *model, const minf_options *options, Error *error) {
  const char *folder = source_adapter_tokenizer(&model->source);
  if (!folder) folder = model->inventory.checkpoint.folder;
  if (!*option_text(options, OPTION_TOKENIZER) && !(folder && tokenizer_present(folder))) {
    if (folder && tokenizer_is_binary(folder))
      notice(options_notices(options), "%s: " BINARY_TOKENIZER, folder);
    return true;
  }
  model->tokenizer = tokenize_open(folder, options, error);
  if (!model->tokenizer) return false;
  reconcile_tokens(model, options_notices(options));
  return true;
}

typedef struct {
  const minf_options *options;
  const char *name;
} LoadProgress;

static bool report_load(void *context, uint64_t done, uint64_t total) {
  const LoadProgress *progress = context;
  return options_progress(progress->options, "load", progress->name, done, total);
}

// Back ends sample among the ids below a bound, which keeps out padding rows. Gaps below it are listed.
static int count_sampleable(minf_model *model, const minf_options *options) {
  if (!model->tokenizer) return 0;
  const Tokenizer *tokenizer = model->tokenizer->inner;
  int bound = min_int(tokenizer_id_count(tokenizer), model->config.shape.vocabulary), gaps = 0;
  size_t length = 0;
  while (bound > 0 && !tokenizer_token(tokenizer, bound - 1, &length)) bound--;
  for (int id = 0; id < bound; id++) {
    if (tokenizer_token(tokenizer, id, &length)) continue;
    if (gaps < MAX_HOLES) model->holes[gaps] = id;
    gaps++;
  }
  model->hole_count = gaps <= MAX_HOLES ? gaps : 0;
  if (model->config.shape.vocabulary - bound > MOST_PADDING_ROWS) {
    notice(options_notices(options),
           "the tokenizer covers only %d of the model's %d ids; check that it is the model's own", bound,
           model->config.shape.vocabulary);
  } else if (gaps > MAX_HOLES) {
    notice(options_notices(options),
           "the tokenizer has no token for %d of the ids 0 to %d, starting with %d; such an id can be "
           "generated and adds no text, so check that the tokenizer is the model's own",
           gaps, bound - 1, model->holes[0]);
  }
  return bound;
}

// A checkpoint's own codes make the model a quantized one. Where they could not be kept, it takes more memory
// than its user expects.
static void follow_own_codes(minf_model *model, const Notices *notices) {
  const Inventory *inventory = &model->inventory;
  if (weight_is_quantized(model->format) || model->dtype == DTYPE_F32) return;
  const Source *decoded = NULL;
  for (size_t i = 0; i < inventory->count;) {
    const Join join = join_at(&inventory->sources[i], inventory->count - i, &model->config);
    const DType own = join_own_type(&join);
    if (own != DTYPE_F32 && own > model->format.type) model->format = weight_format(own);
    for (const Source *part = join.parts; part < join.parts + join.count; part++, i++)
      if (!decoded && own == DTYPE_F32 && part->tensor && part->tensor->packed) decoded = part;
  }
  if (!decoded) return;
  notice(notices, "%s: %s matrices such as %s are decoded to %s; quantize int8 takes half the memory",
         inventory->checkpoint.path, packed_type_name(decoded->tensor->packed), decoded->name,
         dtype_name(model->dtype));
}

static bool load_weights(minf_model *model, const minf_options *options, Error *error) {
  model->dtype = model->config.family->default_dtype;
  for (DType type = DTYPE_F32; type < DTYPE_I8; type++) {
    if (option_is(options, OPTION_DTYPE, dtype_name(type))) model->dtype = type;
  }
  model->format = weight_format(model->dtype);
  for (DType type = DTYPE_I8; type <= DTYPE_I4; type++) {
    if (option_is(options, OPTION_QUANTIZE, dtype_name(type))) model->format = weight_format(type);
  }
  LoadProgress progress = {options, model->name};
  const ModelLoadOptions load = {.format = model->format,
                                 .dtype = model->dtype,
                                 .sampleable = count_sampleable(model, options),
                                 .pool = model->pool,
                                 .progress = report_load,
                                 .progress_context = &progress};
  const bool loaded =
      model_load(&model->plan, &model->inventory, &model->config, model->backend, &load, error);
  if (loaded) follow_own_codes(model, options_notices(options));
  inventory_free_updates(&model->inventory);
  return loaded;
}

minf_status minf_model_open(minf_model **model, const char *name, const minf_options *options) {
  if (model) *model = NULL;
  if (!model || !name) return status_null_argument(__func__);
  Error error;
  minf_model *opened = allocate(1, sizeof *opened, &error);
  if (!opened) return status_from(&error);
  atomic_init(&opened->users, 1);
  opened->name = format_text(&error, "%s", name);
  // The device comes first, so that a missing GPU is not reported after a long download.
  if (!opened->name || !open_device(opened, options, &error) || !open_checkpoint(opened, options, &error) ||
      !open_tokenizer(opened, options, &error) ||
      !generation_rules_read(opened, options_notices(options), &error) ||
      !load_weights(opened, options, &error)) {
    minf_model_close(opened);
    return status_from(&error);
  }
  *model = opened;
  return MINF_OK;
}

void minf_model_close(minf_model *model) {
  if (!model || atomic_fetch_sub(&model->users, 1) > 1) return;
  plan_free(&model->plan);
  if (model->backend) model->backend->close(model->backend);
  if (model->pool) pool_close(model->pool);
  inventory_close(&model->inventory);
  minf_tokenizer_close(model->tokenizer);
  minf_options_free(model->generation_rules);
  source_close(&model->source);
  free(model->name);
  free(model);
}

const minf_tokenizer *minf_model_tokenizer(const minf_model *model) {
  return model ? model->tokenizer : NULL;
}

const char *minf_model_default(const minf_model *model, const char *option) {
  if (!model || !option) return NULL;
  const SentenceRecipe *recipe = &model->recipe;
  if (recipe->is_present && !recipe->fault.kind && strcmp(option, "pooling") == 0)
    return pooling_name(recipe->pooling);
  if (recipe->is_present && strcmp(option, "normalize") == 0) return recipe->normalizes ? "on" : "off";
  for (int i = 0; i < CONFIG_DEFAULTS; i++) {
    const GenerationDefault *item = &model->config.defaults[i];
    if (*item->value && strcmp(item->option, option) == 0) return item->value;
  }
  return NULL;
}

minf_status minf_model_measure_bandwidth(minf_model *model, double *bytes_per_second) {
  if (bytes_per_second) *bytes_per_second = 0;
  if (!model || !bytes_per_second) return status_null_argument(__func__);
  Error error;
  return model->backend->measure_bandwidth(model->backend, bytes_per_second, &error) ? MINF_OK
                                                                                     : status_from(&error);
}
