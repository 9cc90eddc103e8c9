#include "engine/sizing.h"

#include "engine/base/memory.h"

enum {
  GPU_STEP_ROWS = 32768,   // GEMMs gain nothing from more
  CPU_STEP_ROWS = 1024,    // also the least that scores may shrink a GPU's step to
  DEFAULT_CONTEXT = 8192,  // at most: a model's own limit can take many gigabytes of cache
  DEFAULT_SHARE = 1024,    // of the cache, for each sequence but one, unless the context is given
  GPU_CACHE_MIB = 4096,  // at most, when sized by memory: with prefix reuse, even one client fills any cache
  CPU_CACHE_MIB = 512,
  MAX_CACHE_TOKENS = 1 << 30,
  INT4_SEQUENCE_ROWS = 2048,
  RESIDUAL_ELEMENTS = 1 << 25,
  SCORE_ELEMENTS = 1 << 28,  // 1 GiB of materialised attention scores
};

const char *gemm_name(GemmChoice gemm) {
  static const char *const names[] = {[GEMM_AUTO] = "auto",
                                      [GEMM_TENSOR_CORE] = "tensor-core",
                                      [GEMM_TILED] = "tiled",
                                      [GEMM_CUBLAS] = "cublas"};
  return names[gemm];
}

// An option with the value `on`, a value that means off, and "default", which follows "kernels".
static bool is_enabled(const minf_options *options, Option option, const char *on, bool fused) {
  return option_is(options, option, "default") ? fused : option_is(options, option, on);
}

static void select_kernels(EngineSettings *settings, const minf_model *model, const minf_options *options) {
  const Backend *backend = model->backend;
  const int head_size = model->config.shape.head_size;
  settings->fused = option_is(options, OPTION_KERNELS, "fused");
  settings->flash = is_enabled(options, OPTION_ATTENTION, "flash", settings->fused);
  if (settings->flash && !backend->fuses_attention(backend, head_size)) {
    notice(options_notices(options), "attention is naive: no flash kernel on %s takes a head size of %d",
           model->device, head_size);
    settings->flash = false;
  }
  if (!backend->is_gpu) {
    if (!option_is(options, OPTION_GEMM, "default") && !option_is(options, OPTION_GEMM, "auto"))
      notice(options_notices(options), "gemm is ignored: the CPU has one matrix product");
    if (!option_is(options, OPTION_TUNING, "auto") && !option_is(options, OPTION_TUNING, "off"))
      notice(options_notices(options), "tuning is ignored: the CPU has no launch shapes");
    return;
  }
  RunnerConfig *config = &settings->runner;
  config->graphs = is_enabled(options, OPTION_GRAPHS, "on", settings->fused);
  config->overlap = is_enabled(options, OPTION_OVERLAP, "on", settings->fused);
  if (option_is(options, OPTION_PROFILE, "on") && (config->graphs || config->overlap)) {
    notice(options_notices(options),
           "profile turns graphs and overlap off, so steps are slower than without it");
    config->graphs = config->overlap = false;
  }
  config->gemm = settings->fused ? GEMM_AUTO : GEMM_CUBLAS;
  for (GemmChoice gemm = GEMM_AUTO; gemm <= GEMM_CUBLAS; gemm++) {
    if (option_is(options, OPTION_GEMM, gemm_name(gemm))) config->gemm = gemm;
  }
}

static void select_cache_type(RunnerConfig *config, const minf_model *model, const minf_options *options) {
  if (!option_is(options, OPTION_KV_DTYPE, "int8")) return;
  config->kv_type = DTYPE_I8;
  if (model->config.family->centres_keys) {
    notice(options_notices(options),
           "kv-dtype int8 can cost %s models much accuracy, and most with dtype f32; bench --quality "
           "measures it",
           model->config.family->name);
  }
}

// cuBLAS orders its sums by the size of the step, and so does a tuning.
static bool set_determinism(RunnerConfig *config, bool is_gpu, const minf_options *options, Error *error) {
  config->deterministic = option_is(options, OPTION_DETERMINISTIC, "on");
  if (!config->deterministic || !is_gpu) return true;
  if (!option_is(options, OPTION_TUNING, "auto") && !option_is(options, OPTION_TUNING, "off"))
    notice(options_notices(options), "tuning is ignored: its launch shapes would not be deterministic");
  return config->gemm != GEMM_CUBLAS ||
         FAIL(
             error, ERROR_USAGE,
             "deterministic cannot go with cuBLAS, whose sums depend on the batch; use the fused kernels, or "
             "gemm auto");
}

static int default_rows(const RunnerConfig *config, const Plan *plan, bool is_gpu, int sequences) {
  int rows = is_gpu ? GPU_STEP_ROWS : CPU_STEP_ROWS;
  const size_t scores = plan_row_elements(plan, BUFFER_SCORES, config->context);
  // Wide models fill the GPU with fewer rows, and each row takes more scratch.
  while (rows > CPU_STEP_ROWS && size_product(rows, plan->shape.width) > RESIDUAL_ELEMENTS) rows /= 2;
  while (rows > CPU_STEP_ROWS && size_product(rows, scores) > SCORE_ELEMENTS) rows /= 2;
  // Four bits are for little memory, where a whole context's scratch would undo much of their saving.
  while (plan_has_weights(plan, DTYPE_I4) && rows / sequences > INT4_SEQUENCE_ROWS) rows /= 2;
  return rows;
}

// Kernels may index a buffer with an int.
static bool check_buffers(const RunnerConfig *config, const Plan *plan, Error *error) {
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const int rows = buffer == BUFFER_LOGITS ? runner_logit_rows(config) : config->max_rows;
    const size_t elements = plan_row_elements(plan, buffer, config->context);
    if (size_product(rows, elements) > INT32_MAX) {
      return FAIL(error, ERROR_USAGE,
                  "%d rows of %zu values are more than the 2^31 that one buffer holds; lower %s", rows,
                  elements,
                  buffer == BUFFER_LOGITS   ? "sequences"
                  : buffer == BUFFER_SCORES ? "step-tokens or context, or use flash attention"
                                            : "step-tokens");
    }
  }
  return true;
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// What a cache-tokens of 0 means, by the option cache-sizing.
static int64_t default_cache_tokens(const EngineSettings *settings, const Plan *plan, bool is_gpu,
                                    const minf_options *options) {
  const RunnerConfig *config = &settings->runner;
  const int sequences = option_int(options, OPTION_SEQUENCES), context = config->context;
  const int64_t whole_context = round_up(context, PAGE_TOKENS);
  if (option_is(options, OPTION_CACHE_SIZING, "memory")) {
    const int64_t budget = (int64_t)(is_gpu ? GPU_CACHE_MIB : CPU_CACHE_MIB) << 20;
    return smaller(budget / kv_bytes_per_token(&plan->shape, config), (int64_t)sequences * context);
  }
  if (option_is(options, OPTION_CACHE_SIZING, "step")) {
    // A step may end one context and start another beside those that it holds whole.
    const int64_t contexts = min_int(settings->step_rows / context + 2, sequences) * whole_context;
    return contexts > (int64_t)sequences * PAGE_TOKENS ? contexts : (int64_t)sequences * PAGE_TOKENS;
  }
  const int share = option_int(options, OPTION_CONTEXT) ? context : min_int(context, DEFAULT_SHARE);
  return whole_context + (int64_t)(config->max_sequences - 1) * round_up(share, PAGE_TOKENS);
}

// The cache holds at least one context. Sequences and rows that it could not hold would only cost scratch.
static void set_cache(EngineSettings *settings, int tokens) {
  RunnerConfig *config = &settings->runner;
  settings->cache_tokens = max_int(tokens, config->context);
  config->pages = ceil_div(settings->cache_tokens, PAGE_TOKENS);
  config->max_sequences = min_int(config->max_sequences, config->pages);
  const int64_t fillable = (int64_t)config->max_sequences * settings->chunk_rows;
  const int rows = max_int(settings->step_rows, config->max_sequences);
  config->max_rows = (int)smaller(min_int(rows, config->pages * PAGE_TOKENS), fillable);
}

static double cache_bytes(const RunnerConfig *config, const Plan *plan) {
  return (double)config->pages * PAGE_TOKENS * (double)kv_bytes_per_token(&plan->shape, config);
}

// On the high side: every buffer as f32.
static double scratch_bytes(const RunnerConfig *config, const Plan *plan) {
  double elements = 0;
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const int rows = buffer == BUFFER_LOGITS ? runner_logit_rows(config) : config->max_rows;
    elements += (double)rows * (double)plan_row_elements(plan, buffer, config->context);
  }
  return elements * sizeof(float);
}

// An allocation that succeeds proves nothing: Linux grants more than it has, and under WSL 2 a GPU's memory
// spills into the host's.
static void fit_free_memory(EngineSettings *settings, const Plan *plan, const Backend *backend,
                            const Notices *notices) {
  if (!backend->free_bytes) return;
  const RunnerConfig *config = &settings->runner;
  const double room = (double)backend->free_bytes(backend);
  while (cache_bytes(config, plan) + scratch_bytes(config, plan) > room)
    if (!settings_shrink(settings)) break;
  if (cache_bytes(config, plan) > room) {
    notice(
        notices,
        "a full KV cache takes %.2f GB, and only %.2f GB are free; lower cache-tokens, context or sequences",
        cache_bytes(config, plan) / 1e9, room / 1e9);
  }
}

static bool size_runner(EngineSettings *settings, const Plan *plan, const minf_model *model,
                        const minf_options *options, Error *error) {
  RunnerConfig *config = &settings->runner;
  const int context = option_int(options, OPTION_CONTEXT), cache = option_int(options, OPTION_CACHE_TOKENS);
  const int rows = option_int(options, OPTION_STEP_TOKENS), chunk = option_int(options, OPTION_CHUNK_TOKENS);
  if (context > model->config.context && model->config.context_limit) {
    return FAIL(error, ERROR_USAGE, "context is %d, but running past the model's %s, %d, is not supported",
                context, model->config.context_limit, model->config.context);
  }
  if (context > model->config.context) {
    return FAIL(error, ERROR_USAGE, "context is %d, but the model has only %d positions", context,
                model->config.context);
  }
  config->context = context ? context : min_int(model->config.context, DEFAULT_CONTEXT);
  if (cache && cache < config->context) {
    return FAIL(error, ERROR_USAGE,
                "cache-tokens is %d, less than one context of %d; raise it or lower context", cache,
                config->context);
  }
  settings->chunk_rows = chunk ? min_int(chunk, config->context) : config->context;
  const int sequences = option_int(options, OPTION_SEQUENCES);
  settings->step_rows = rows ? rows : default_rows(config, plan, model->backend->is_gpu, sequences);
  config->max_sequences = rows ? min_int(sequences, rows) : sequences;  // each needs a row
  const int64_t tokens =
      cache ? cache : default_cache_tokens(settings, plan, model->backend->is_gpu, options);
  if (tokens > MAX_CACHE_TOKENS) {
    return FAIL(error, ERROR_USAGE, "%d sequences of %d tokens need too large a KV cache; set cache-tokens",
                config->max_sequences, config->context);
  }
  settings->fits_memory = !cache && !option_is(options, OPTION_CACHE_SIZING, "default");
  set_cache(settings, (int)tokens);
  fit_free_memory(settings, plan, model->backend, options_notices(options));
  return check_buffers(config, plan, error);
}

bool settings_resolve(EngineSettings *settings, Plan *plan, const minf_model *model,
                      const minf_options *options, Error *error) {
  *settings = (EngineSettings){.prefix_reuse = option_is(options, OPTION_PREFIX_REUSE, "on"),
                               .runner = {.dtype = model->dtype, .kv_type = model->dtype}};
  settings->speculation = speculation_read(options, model->backend->is_gpu);
  settings->runner.max_drafts = settings->speculation.most;
  select_cache_type(&settings->runner, model, options);
  select_kernels(settings, model, options);
  return set_determinism(&settings->runner, model->backend->is_gpu, options, error) &&
         plan_expand(plan, &model->plan, !settings->fused, !settings->flash, error) &&
         size_runner(settings, plan, model, options, error);
}

bool settings_shrink(EngineSettings *settings) {
  if (!settings->fits_memory || settings->cache_tokens == settings->runner.context) return false;
  set_cache(settings, settings->cache_tokens / 2);
  return true;
}
