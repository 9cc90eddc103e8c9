// What models, engines and devices say about themselves: numbers by key, and JSON.
#include <stdio.h>
#include <string.h>

#include "engine/api/status.h"
#include "engine/base/memory.h"
#include "engine/engine.h"
#include "kernels/cuda/cuda_backend.h"

enum { MAX_FIGURES = 20 };

typedef struct {
  const char *key;  // NULL past the last
  int64_t value;
} Figure;

typedef struct {
  Figure items[MAX_FIGURES];
} Figures;

static int64_t find_figure(const Figures *figures, const char *key) {
  for (const Figure *figure = figures->items; figure->key; figure++) {
    if (strcmp(figure->key, key) == 0) return figure->value;
  }
  return -1;
}

static Figures model_figures(const minf_model *model) {
  const ModelConfig *config = &model->config;
  return (Figures){{{"layers", config->shape.layers},
                    {"width", config->shape.width},
                    {"heads", config->shape.heads},
                    {"kv_heads", config->shape.kv_heads},
                    {"head_size", config->shape.head_size},
                    {"context", config->context},
                    {"vocabulary", config->shape.vocabulary},
                    {"parameters", (int64_t)model->inventory.parameters},
                    {"weight_bytes", (int64_t)model->backend->weight_bytes},
                    {"gpu", model->backend->is_gpu},
                    {"bos_token", config->tokens.bos},
                    {"eos_token", config->tokens.eos_count ? config->tokens.eos[0] : -1}}};
}

static Figures engine_figures(const minf_engine *engine) {
  const RunnerConfig *config = &engine->settings.runner;
  const PlanShape *shape = &engine->plan.shape;
  const int64_t kv_values = (int64_t)2 * shape->layers * shape->kv_heads * shape->head_size;
  return (Figures){{{"context", config->context},
                    {"sequences", config->max_sequences},
                    {"step_tokens", config->max_rows},
                    {"cache_tokens", (int64_t)config->pages * PAGE_TOKENS},
                    {"weight_bytes", (int64_t)engine->model->backend->weight_bytes},
                    {"kv_bytes", (int64_t)engine->runner->kv_bytes},
                    {"kv_bytes_per_token", kv_values * (int64_t)dtype_bytes(config->kv_type)},
                    {"scratch_bytes", (int64_t)engine->runner->scratch_bytes},
                    {"peak_bytes", (int64_t)engine->peak_bytes},
                    {"steps", engine->steps},
                    {"launches", (int64_t)engine->runner->launches},
                    {"preemptions", engine->scheduler.preemptions},
                    {"reused_tokens", engine->scheduler.reused_tokens},
                    {"requests", engine->unfinished},
                    {"waiting", engine->scheduler.waiting},
                    {"steps_in_flight", engine->scheduler.steps_in_flight},
                    {"free_cache_tokens", (int64_t)engine->scheduler.pool.free * PAGE_TOKENS}}};
}

static void measure_peak(minf_engine *engine) {
  const size_t used = engine->model->backend->used_bytes(engine->model->backend);
  if (used > engine->peak_bytes) engine->peak_bytes = used;
}

int64_t minf_model_get(const minf_model *model, const char *key) {
  if (!model || !key) return -1;
  const Backend *backend = model->backend;
  if (strcmp(key, "energy_millijoules") == 0)
    return backend->energy_millijoules ? backend->energy_millijoules(backend) : -1;
  const Figures figures = model_figures(model);
  return find_figure(&figures, key);
}

int64_t minf_engine_get(minf_engine *engine, const char *key) {
  if (!engine || !key) return -1;
  if (strcmp(key, "peak_bytes") == 0) measure_peak(engine);
  const Figures figures = engine_figures(engine);
  return find_figure(&figures, key);
}

int64_t minf_request_get(const minf_request *request, const char *key) {
  return request && key && strcmp(key, "reused_tokens") == 0 ? request->sequence.reused : -1;
}

static void put_figures(Writer *writer, Figures figures) {
  for (const Figure *figure = figures.items; figure->key; figure++)
    writer_integer(writer, figure->key, figure->value);
}

// Names and shapes as the checkpoint has them.
static void put_tensors(Writer *writer, const Inventory *inventory) {
  writer_value(writer, "tensors", "[");
  for (const Source *source = inventory->sources; source < inventory->sources + inventory->count; source++) {
    if (!source_exists(source)) continue;
    writer_value(writer, NULL, "{");
    writer_string(writer, "name", source->tensor ? source->tensor->name : source->name);
    writer_value(writer, "shape", "[");
    if (!source_is_vector(source))
      writer_integer(writer, NULL, source->transposed ? source->columns : source->rows);
    writer_integer(writer, NULL, source->transposed ? source->rows : source->columns);
    writer_raw(writer, "]");
    writer_string(writer, "dtype", dtype_name(source_dtype(source)));
    writer_raw(writer, "}");
  }
  writer_raw(writer, "]");
}

minf_status minf_model_describe(const minf_model *model, char **json) {
  if (json) *json = NULL;
  if (!model || !json) return status_null_argument(__func__);
  Writer writer = {0};
  writer_raw(&writer, "{");
  writer_string(&writer, "name", model->name);
  writer_string(&writer, "path", model->path);
  writer_string(&writer, "family", model->config.family->name);
  writer_bool(&writer, "random", !model->inventory.checkpoint.folder);
  writer_string(&writer, "device", model->device);
  writer_string(&writer, "device_name", model->backend->name);
  writer_string(&writer, "dtype", dtype_name(model->dtype));
  writer_string(&writer, "quantize", model->int8 ? "int8" : "none");
  writer_bool(&writer, "tied", model->inventory.head == model->inventory.embedding);
  writer_bool(&writer, "levelled", model->plan.stages[model->plan.count - 1].level.shift != NULL);
  put_figures(&writer, model_figures(model));
  writer_value(&writer, "eos_tokens", "[");
  for (int i = 0; i < model->config.tokens.eos_count; i++)
    writer_integer(&writer, NULL, model->config.tokens.eos[i]);
  writer_raw(&writer, "]");
  put_tensors(&writer, &model->inventory);
  return writer_finish(&writer, json);
}

// Names the kernels for a decode of every sequence, and for one whole prompt.
static void put_plan(Writer *writer, const minf_engine *engine) {
  const Runner *runner = engine->runner;
  const int sequences = engine->settings.runner.max_sequences;
  const int prompt = min_int(engine->settings.chunk_rows, engine->settings.runner.max_rows);
  writer_value(writer, "plan", "[");
  for (size_t i = 0; i < engine->plan.count; i++) {
    const Stage *stage = &engine->plan.stages[i];
    writer_value(writer, NULL, "{");
    writer_string(writer, "stage", stage_name(stage));
    writer_integer(writer, "layer", stage_layer(stage));
    writer_string(writer, "decode_kernel", runner->kernel_name(runner, i, sequences, sequences));
    writer_string(writer, "prefill_kernel",
                  runner->kernel_name(runner, i, stage->on_outputs ? 1 : prompt, 1));
    writer_raw(writer, "}");
  }
  writer_raw(writer, "]");
}

minf_status minf_engine_describe(minf_engine *engine, char **json) {
  if (json) *json = NULL;
  if (!engine || !json) return status_null_argument(__func__);
  const Settings *settings = &engine->settings;
  measure_peak(engine);
  Writer writer = {0};
  writer_raw(&writer, "{");
  writer_string(&writer, "kernels", settings->fused ? "fused" : "unfused");
  writer_string(&writer, "attention", settings->flash ? "flash" : "naive");
  writer_string(&writer, "gemm", gemm_name(settings->runner.gemm));
  writer_string(&writer, "graphs", settings->runner.graphs ? "on" : "off");
  writer_string(&writer, "overlap", settings->runner.overlap ? "on" : "off");
  writer_string(&writer, "tuning", *engine->tuning ? engine->tuning : "off");
  writer_string(&writer, "prefix_reuse", settings->prefix_reuse ? "on" : "off");
  put_figures(&writer, engine_figures(engine));
  put_plan(&writer, engine);
  return writer_finish(&writer, json);
}

minf_status minf_engine_profile(minf_engine *engine, char **json) {
  if (json) *json = NULL;
  if (!engine || !json) return status_null_argument(__func__);
  Writer writer = {0};
  if (engine->profile) {
    writer_raw(&writer, "{");
    writer_string(&writer, "device", engine->model->device);
    profile_write(engine->profile, &writer);
  } else {
    error_set(&writer.error, ERROR_USAGE, "the engine keeps no profile; open it with the profile option");
  }
  return writer_finish(&writer, json);
}

static void put_gpu(Writer *writer, int index) {
  char device[24], name[256];
  snprintf(device, sizeof device, "cuda:%d", index);
  Error error;
  const bool named = cuda_device_name(name, sizeof name, index, &error);
  writer_value(writer, NULL, "{");
  writer_string(writer, "device", device);
  writer_string(writer, named ? "name" : "error", named ? name : error.message);
  writer_raw(writer, "}");
}

minf_status minf_devices_describe(char **json) {
  if (!json) return status_null_argument(__func__);
  *json = NULL;
  Error no_gpu;
  const int count = cuda_device_count(&no_gpu);
  Writer writer = {0};
  writer_raw(&writer, "{");
  writer_value(&writer, "cuda", "[");
  for (int i = 0; i < count; i++) put_gpu(&writer, i);
  writer_raw(&writer, "]");
  if (count == 0) writer_string(&writer, "cuda_error", no_gpu.message);
  return writer_finish(&writer, json);
}
