#include "engine/sizing.h"

#include "engine/base/memory.h"

enum {
  GPU_STEP_ROWS = 32768,   // products gain nothing from more
  CPU_STEP_ROWS = 1024,    // also the least that scores may shrink a GPU's step to
  DEFAULT_CONTEXT = 8192,  // at most: a model's own limit can take many gigabytes of cache
  DEFAULT_SHARE = 1024,    // of the cache, for each sequence but one, unless the context is given
  MAX_CACHE_TOKENS = 1 << 30,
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

static void choose_kernels(Settings *settings, const minf_model *model, const minf_options *options) {
  const Backend *backend = model->backend;
  const Notices notices = options_notices(options);
  const int head_size = model->config.shape.head_size;
  settings->fused = option_is(options, OPTION_KERNELS, "fused");
  settings->flash = is_enabled(options, OPTION_ATTENTION, "flash", settings->fused);
  if (settings->flash && !backend->fuses_attention(backend, head_size)) {
    notice(&notices, "attention is naive: no flash kernel on %s takes a head size of %d", model->device,
           head_size);
    settings->flash = false;
  }
  if (!backend->is_gpu) {
    if (!option_is(options, OPTION_GEMM, "default") && !option_is(options, OPTION_GEMM, "auto"))
      notice(&notices, "gemm is ignored: the CPU has one matrix product");
    if (!option_is(options, OPTION_TUNING, "auto") && !option_is(options, OPTION_TUNING, "off"))
      notice(&notices, "tuning is ignored: the CPU has no launch shapes");
    return;
  }
  RunnerConfig *config = &settings->runner;
  config->graphs = is_enabled(options, OPTION_GRAPHS, "on", settings->fused);
  config->overlap = is_enabled(options, OPTION_OVERLAP, "on", settings->fused);
  if (option_is(options, OPTION_PROFILE, "on") && (config->graphs || config->overlap)) {
    notice(&notices, "profile turns graphs and overlap off, so steps are slower than without it");
    config->graphs = config->overlap = false;
  }
  config->gemm = settings->fused ? GEMM_AUTO : GEMM_CUBLAS;
  for (GemmChoice gemm = GEMM_AUTO; gemm <= GEMM_CUBLAS; gemm++) {
    if (option_is(options, OPTION_GEMM, gemm_name(gemm))) config->gemm = gemm;
  }
}

static bool size_cache(RunnerConfig *config, const minf_model *model, const minf_options *options,
                       Error *error) {
  const int context = option_int(options, OPTION_CONTEXT), cache = option_int(options, OPTION_CACHE_TOKENS);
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
  const int share = context ? context : min_int(config->context, DEFAULT_SHARE);
  const int64_t whole = ceil_div(config->context, PAGE_TOKENS) +
                        (int64_t)(config->max_sequences - 1) * ceil_div(share, PAGE_TOKENS);
  if (!cache && whole * PAGE_TOKENS > MAX_CACHE_TOKENS) {
    return FAIL(error, ERROR_USAGE, "%d sequences of %d tokens need too large a KV cache; set cache-tokens",
                config->max_sequences, config->context);
  }
  config->pages = cache ? ceil_div(cache, PAGE_TOKENS) : (int)whole;
  return true;
}

static int default_rows(const RunnerConfig *config, const Plan *plan, bool is_gpu) {
  int rows = is_gpu ? GPU_STEP_ROWS : CPU_STEP_ROWS;
  const size_t scores = plan_row_elements(plan, BUFFER_SCORES, config->context);
  while (rows > CPU_STEP_ROWS && size_product(rows, scores) > SCORE_ELEMENTS) rows /= 2;
  return max_int(rows, config->max_sequences);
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

bool settings_resolve(Settings *settings, Plan *plan, const minf_model *model, const minf_options *options,
                      Error *error) {
  *settings = (Settings){.runner = {.dtype = model->dtype,
                                    .kv_type = model->dtype,
                                    .max_sequences = option_int(options, OPTION_SEQUENCES)}};
  RunnerConfig *config = &settings->runner;
  const int rows = option_int(options, OPTION_STEP_TOKENS), chunk = option_int(options, OPTION_CHUNK_TOKENS);
  if (rows) config->max_sequences = min_int(config->max_sequences, rows);  // each needs a row
  settings->prefix_reuse = option_is(options, OPTION_PREFIX_REUSE, "on");
  choose_kernels(settings, model, options);
  if (!plan_expand(plan, &model->plan, !settings->fused, !settings->flash, error) ||
      !size_cache(config, model, options, error)) {
    return false;
  }
  // Rows that no step could fill would only cost scratch.
  config->max_sequences = min_int(config->max_sequences, config->pages);
  settings->chunk_rows = chunk ? min_int(chunk, config->context) : config->context;
  const int64_t fillable = (int64_t)config->max_sequences * settings->chunk_rows;
  config->max_rows = rows ? rows : default_rows(config, plan, model->backend->is_gpu);
  config->max_rows = min_int(config->max_rows, config->pages * PAGE_TOKENS);
  if (fillable < config->max_rows) config->max_rows = (int)fillable;
  return check_buffers(config, plan, error);
}
