// What models, engines and devices say about themselves: numbers by key, and JSON.
#include <stdio.h>
#include <string.h>

#include "engine/api/status.h"
#include "engine/base/json_writer.h"
#include "engine/base/memory.h"
#include "engine/engine.h"
#include "kernels/cuda/cuda_backend.h"

enum { MAX_FIGURES = 24 };

typedef struct {
  const char *key;  // NULL past the last
  int64_t value;
} KeyedNumber;

typedef struct {
  KeyedNumber items[MAX_FIGURES];
} KeyedNumbers;

static int64_t find_figure(const KeyedNumbers *figures, const char *key) {
  for (const KeyedNumber *figure = figures->items; figure->key; figure++) {
    if (strcmp(figure->key, key) == 0) return figure->value;
  }
  return -1;
}

static KeyedNumbers model_figures(const minf_model *model) {
  const ModelConfig *config = &model->config;
  int window_layers = 0;
  for (int i = 0; i < config->shape.layers; i++) window_layers += family_window(config, i) > 0;
  return (KeyedNumbers){{{"layers", config->shape.layers},
                         {"width", config->shape.width},
                         {"heads", config->shape.heads},
                         {"kv_heads", config->shape.kv_heads},
                         {"head_size", config->shape.head_size},
                         {"context", config->context},
                         {"window", config->window},
                         {"window_layers", window_layers},
                         {"vocabulary", config->shape.vocabulary},
                         {"parameters", (int64_t)model->inventory.parameters},
                         {"weight_bytes", (int64_t)model->backend->weight_bytes},
                         {"gpu", model->backend->is_gpu},
                         {"head", !model->inventory.lacks_head},
                         {"bos_token", config->tokens.bos},
                         {"eos_token", config->tokens.eos_count ? config->tokens.eos[0] : -1}}};
}

static KeyedNumbers engine_figures(const minf_engine *engine) {
  const RunnerConfig *config = &engine->settings.runner;
  return (KeyedNumbers){{{"context", config->context},
                         {"sequences", config->max_sequences},
                         {"step_tokens", config->max_rows},
                         {"cache_tokens", (int64_t)config->pages * PAGE_TOKENS},
                         {"weight_bytes", (int64_t)engine->model->backend->weight_bytes},
                         {"kv_bytes", (int64_t)engine->runner->kv_bytes},
                         {"kv_bytes_per_token", kv_bytes_per_token(&engine->plan.shape, config)},
                         {"scratch_bytes", (int64_t)engine->runner->scratch_bytes},
                         {"peak_bytes", (int64_t)engine->peak_bytes},
                         {"steps", engine->steps},
                         {"launches", (int64_t)engine->runner->launches},
                         {"preemptions", engine->scheduler.preemptions},
                         {"reused_tokens", engine->scheduler.reused_tokens},
                         {"drafted_tokens", engine->drafted_tokens},
                         {"accepted_tokens", engine->accepted_tokens},
                         {"requests", engine->unfinished},
                         {"waiting", engine->scheduler.waiting},
                         {"steps_in_flight", engine->scheduler.steps_in_flight},
                         {"free_cache_tokens", (int64_t)engine->scheduler.pool.free * PAGE_TOKENS}}};
}

int64_t minf_model_get(const minf_model *model, const char *key) {
  if (!model || !key) return -1;
  const Backend *backend = model->backend;
  if (strcmp(key, "energy_millijoules") == 0)
    return backend->energy_millijoules ? backend->energy_millijoules(backend) : -1;
  const KeyedNumbers figures = model_figures(model);
  return find_figure(&figures, key);
}

int64_t minf_engine_get(minf_engine *engine, const char *key) {
  if (!engine || !key) return -1;
  if (strcmp(key, "peak_bytes") == 0) engine_measure_peak(engine);
  const KeyedNumbers figures = engine_figures(engine);
  return find_figure(&figures, key);
}

int64_t minf_request_get(const minf_request *request, const char *key) {
  if (!request || !key) return -1;
  if (strcmp(key, "calls") == 0) return request->reply.whole;
  if (strcmp(key, "reasoning_tokens") == 0) return request->reply.reasoning_tokens;
  if (strcmp(key, "drafted_tokens") == 0) return request->drafter.drafted;
  if (strcmp(key, "accepted_tokens") == 0) return request->drafter.accepted;
  return strcmp(key, "reused_tokens") == 0 ? request->sequence.reused : -1;
}

// Closes the outermost object, and gives the text to the caller or frees it.
static minf_status hand_over(TextBuffer *out, char **json) {
  json_end(out, '}');
  Error error;
  if (!buffer_check(out, &error)) {
    buffer_free(out);
    return status_from(&error);
  }
  *json = out->bytes;
  return MINF_OK;
}

static void put_figures(TextBuffer *out, KeyedNumbers figures) {
  for (const KeyedNumber *figure = figures.items; figure->key; figure++)
    json_put_integer(out, figure->key, figure->value);
}

// Names and shapes as the checkpoint has them.
static void put_tensors(TextBuffer *out, const Inventory *inventory) {
  json_begin(out, "tensors", '[');
  for (const Source *source = inventory->sources; source < inventory->sources + inventory->count; source++) {
    if (!source_exists(source)) continue;
    json_begin(out, NULL, '{');
    json_put_api_string(out, "name", source->tensor ? source->tensor->name : source->name);
    json_begin(out, "shape", '[');
    if (!source_is_vector(source))
      json_put_integer(out, NULL, source->transposed ? source->columns : source->rows);
    json_put_integer(out, NULL, source->transposed ? source->rows : source->columns);
    json_end(out, ']');
    const PackedMatrix *packed = source->tensor ? source->tensor->packed : NULL;
    json_put_api_string(out, "dtype", packed ? packed_type_name(packed) : dtype_name(source_dtype(source)));
    json_end(out, '}');
  }
  json_end(out, ']');
}

minf_status minf_model_describe(const minf_model *model, char **json) {
  if (json) *json = NULL;
  if (!model || !json) return status_null_argument(__func__);
  TextBuffer out = {0};
  json_begin(&out, NULL, '{');
  json_put_api_string(&out, "name", model->name);
  json_put_api_string(&out, "path", model->source.path);
  json_put_api_string(&out, "lora", model->source.adapter.folder ? model->source.adapter.folder : "");
  json_put_api_string(&out, "base", model->source.base ? model->source.base : "");
  json_put_api_string(&out, "family", model->config.family->name);
  json_put_bool(&out, "random", !model->inventory.checkpoint.folder);
  json_put_api_string(&out, "device", model->device);
  json_put_api_string(&out, "device_name", model->backend->name);
  json_put_api_string(&out, "dtype", dtype_name(model->dtype));
  json_put_api_string(&out, "quantize",
                      weight_is_quantized(model->format) ? dtype_name(model->format.type) : "none");
  json_put_bool(&out, "tied",
                model->inventory.head == model->inventory.embedding && !model->inventory.lacks_head);
  json_put_bool(&out, "levelled", model->plan.stages[model->plan.count - 1].level.shift != NULL);
  put_figures(&out, model_figures(model));
  json_begin(&out, "eos_tokens", '[');
  for (int i = 0; i < model->config.tokens.eos_count; i++)
    json_put_integer(&out, NULL, model->config.tokens.eos[i]);
  json_end(&out, ']');
  put_tensors(&out, &model->inventory);
  return hand_over(&out, json);
}

// Names the kernels for a decode of every sequence, and for one whole prompt.
static void put_plan(TextBuffer *out, const minf_engine *engine) {
  const Runner *runner = engine->runner;
  const int sequences = engine->settings.runner.max_sequences;
  const int prompt = min_int(engine->settings.chunk_rows, engine->settings.runner.max_rows);
  json_begin(out, "plan", '[');
  for (size_t i = 0; i < engine->plan.count; i++) {
    const Stage *stage = &engine->plan.stages[i];
    json_begin(out, NULL, '{');
    json_put_api_string(out, "stage", stage_name(stage));
    json_put_integer(out, "layer", stage_layer(stage));
    json_put_api_string(out, "decode_kernel", runner->kernel_name(runner, i, sequences, sequences));
    json_put_api_string(out, "prefill_kernel",
                        runner->kernel_name(runner, i, stage->on_outputs ? 1 : prompt, 1));
    json_end(out, '}');
  }
  json_end(out, ']');
}

minf_status minf_engine_describe(minf_engine *engine, char **json) {
  if (json) *json = NULL;
  if (!engine || !json) return status_null_argument(__func__);
  const EngineSettings *settings = &engine->settings;
  engine_measure_peak(engine);
  TextBuffer out = {0};
  json_begin(&out, NULL, '{');
  json_put_api_string(&out, "kernels", settings->fused ? "fused" : "unfused");
  json_put_api_string(&out, "attention", settings->flash ? "flash" : "naive");
  json_put_api_string(&out, "gemm", gemm_name(settings->runner.gemm));
  json_put_api_string(&out, "graphs", settings->runner.graphs ? "on" : "off");
  json_put_api_string(&out, "overlap", settings->runner.overlap ? "on" : "off");
  json_put_api_string(&out, "deterministic", settings->runner.deterministic ? "on" : "off");
  json_put_api_string(&out, "tuning", *engine->tuning ? engine->tuning : "off");
  json_put_api_string(&out, "kv_dtype", dtype_name(settings->runner.kv_type));
  json_put_api_string(&out, "prefix_reuse", settings->prefix_reuse ? "on" : "off");
  char drafts[16];
  snprintf(drafts, sizeof drafts, "%d", settings->speculation.most);
  json_put_api_string(&out, "speculate",
                      settings->speculation.adapts ? "auto"
                      : settings->speculation.most ? drafts
                                                   : "off");
  put_figures(&out, engine_figures(engine));
  put_plan(&out, engine);
  return hand_over(&out, json);
}

minf_status minf_engine_profile(minf_engine *engine, char **json) {
  if (json) *json = NULL;
  if (!engine || !json) return status_null_argument(__func__);
  Error error;
  if (!engine->profile) {
    error_set(&error, ERROR_USAGE, "the engine keeps no profile; open it with the profile option");
    return status_from(&error);
  }
  TextBuffer out = {0};
  json_begin(&out, NULL, '{');
  json_put_api_string(&out, "device", engine->model->device);
  if (profile_write(engine->profile, &out, &error)) return hand_over(&out, json);
  buffer_free(&out);
  return status_from(&error);
}

static void put_gpu(TextBuffer *out, int index) {
  char device[24], name[256];
  snprintf(device, sizeof device, "cuda:%d", index);
  Error error;
  const bool named = cuda_device_name(name, sizeof name, index, &error);
  json_begin(out, NULL, '{');
  json_put_api_string(out, "device", device);
  json_put_api_string(out, named ? "name" : "error", named ? name : error.message);
  json_end(out, '}');
}

minf_status minf_devices_describe(char **json) {
  if (!json) return status_null_argument(__func__);
  *json = NULL;
  Error no_gpu;
  const int count = cuda_device_count(&no_gpu);
  TextBuffer out = {0};
  json_begin(&out, NULL, '{');
  json_begin(&out, "cuda", '[');
  for (int i = 0; i < count; i++) put_gpu(&out, i);
  json_end(&out, ']');
  if (count == 0) json_put_api_string(&out, "cuda_error", no_gpu.message);
  return hand_over(&out, json);
}
