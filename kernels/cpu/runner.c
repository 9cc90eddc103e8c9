// Runs a plan on the CPU, one stage after another. A step is complete when submit returns.
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "kernels/cpu/pass.h"
#include "kernels/kernel_log.h"

typedef struct {
  Runner base;
  const CpuKernels *kernels;
  const Plan *plan;
  RunnerConfig config;
  Pass pass;
  size_t buffer_floats[BUFFER_COUNT];
  int *all_rows, *output_rows;  // [max_rows]
  PlanTail tail;
  const float *frequencies;     // that Pass.cos_sin holds for this step, or NULL
  int result_count, top_count;  // of the step to collect
  float *span_sums;             // [runner_token_rows, width], once reserved
} CpuRunner;

static bool needs_fine_inputs(const CpuRunner *cpu, const Stage *stage) {
  if (stage->output == BUFFER_LOGITS) return cpu->plan->sensitive_head;
  if (!cpu->plan->sensitive_qkv) return false;
  while (stage->output == BUFFER_GEMM) stage++;  // unfused, the last primitive tells what the sums are for
  return stage_appends(stage);
}

static const Matrix *weight_after(const Plan *plan, size_t index) {
  for (size_t i = 1; i < plan->count; i++) {
    const Stage *stage = &plan->stages[(index + i) % plan->count];
    if (stage_has_gemm(stage)) return &stage->weight;
  }
  return NULL;
}

static const char *kernel_name(const Runner *runner, size_t index, int rows, int sequences) {
  (void)sequences;
  const CpuRunner *cpu = (const CpuRunner *)runner;
  const Stage *stage = &cpu->plan->stages[index];
  if (stage->kind == STAGE_ATTENTION) return "tiled attention, online softmax";
  if (!stage_has_gemm(stage)) return stage_name(stage);
  return cpu->kernels->gemm_name(stage->weight.format.type, rows, needs_fine_inputs(cpu, stage));
}

// Once for all heads, and for all layers in a row that have the same frequencies.
static void fill_cos_sin(void *context, int row, int worker) {
  (void)worker;
  const CpuRunner *cpu = context;
  const int size = cpu->pass.shape.head_size;
  float *cosines = pass_cos_sin(&cpu->pass, row), *sines = cosines + size;
  for (int i = 0; i < size; i += 2) {
    const float angle = (float)cpu->pass.places[row].position * cpu->frequencies[i / 2];
    cosines[i] = cosines[i + 1] = cosf(angle);
    sines[i + 1] = sinf(angle);
    sines[i] = -sines[i + 1];
  }
}

static void run_stages(CpuRunner *cpu, size_t first, size_t end, const int *rows, int count) {
  Pass *pass = &cpu->pass;
  pass->rows = rows;
  pass->count = count;
  for (size_t i = first; count > 0 && i < end; i++) {
    pass->stage = &cpu->plan->stages[i];
    pass->fine = needs_fine_inputs(cpu, pass->stage);
    pass->next_weight = weight_after(cpu->plan, i);
    for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++)
      pass->widths[buffer] = stage_row_elements(&pass->shape, pass->stage, buffer, pass->context);
    if (pass->stage->rotary.frequencies && pass->stage->rotary.frequencies != cpu->frequencies) {
      cpu->frequencies = pass->stage->rotary.frequencies;
      pool_run(pass->pool, pass->batch->row_count, fill_cos_sin, cpu);
    }
    KernelLog *log = cpu->config.log;
    const int64_t start = log ? nanoseconds_now() : 0;
    cpu->base.launches += cpu->kernels->run(pass);
    if (log) kernel_log_add(log, kernel_name(&cpu->base, i, count, 1), i, count, start, nanoseconds_now());
  }
}

static void sum_span(void *context, int index, int worker) {
  (void)worker;
  const CpuRunner *cpu = context;
  const BatchSpan span = cpu->pass.batch->spans[index];
  const size_t width = cpu->pass.shape.width;
  const float *state = cpu->pass.buffers[BUFFER_RESIDUAL] + span.row * width;
  float *restrict sum = memset(cpu->span_sums + index * width, 0, width * sizeof *sum);
  for (int row = 0; row < span.rows; row++, state += width)
    for (size_t i = 0; i < width; i++) sum[i] += state[i];
}

// The head has read the residual by now, so the final norm may overwrite it.
static void sum_spans(CpuRunner *cpu) {
  const Stage norm = {
      .kind = STAGE_NORM, .input = BUFFER_RESIDUAL, .output = BUFFER_RESIDUAL, .norm = cpu->plan->final_norm};
  Pass pass = cpu->pass;
  pass.stage = &norm;
  pass.rows = cpu->all_rows;
  pass.count = pass.batch->row_count;
  cpu->base.launches += cpu->kernels->run(&pass) + 1;
  pool_run(pass.pool, pass.batch->span_count, sum_span, cpu);
}

static bool reserve_spans(Runner *runner, Error *error) {
  CpuRunner *cpu = (CpuRunner *)runner;
  const size_t spans = runner_token_rows(&cpu->config), bytes = cpu->pass.shape.width * sizeof(float);
  if (!cpu->span_sums) runner->span_sums = cpu->span_sums = allocate_aligned(spans, bytes, error);
  return cpu->span_sums != NULL;
}

static void accept_drafts(const Pass *pass) {
  const Batch *batch = pass->batch;
  for (int i = 0; i < batch->output_count; i++) {
    const BatchOutput output = batch->outputs[i];
    const BatchSequence *sequence = &batch->sequences[output.sequence];
    if (!sequence->drafts) continue;
    const bool is_draft = pass->places[output.row].position > sequence->position;
    if (is_draft && pass->results[i - 1].token != batch->tokens[output.row]) {
      pass->results[i].token = TOKEN_REJECTED;
    } else {
      pass->sampled[sequence->slot] = pass->results[i].token;
    }
  }
}

static bool submit(Runner *runner, const Batch *batch, Error *error) {
  (void)error;
  CpuRunner *cpu = (CpuRunner *)runner;
  Pass *pass = &cpu->pass;
  pass->batch = batch;
  int row = 0;
  for (const BatchSequence *sequence = batch->sequences; row < batch->row_count; sequence++)
    for (int i = 0; i < sequence->rows; i++) pass->places[row++] = (Place){sequence, sequence->position + i};
  for (int i = 0; i < batch->output_count; i++) cpu->output_rows[i] = batch->outputs[i].row;
  cpu->frequencies = NULL;

  const size_t first_pruned = batch->span_count ? cpu->tail.first_on_outputs : cpu->tail.first_pruned;
  run_stages(cpu, 0, first_pruned, cpu->all_rows, batch->row_count);
  run_stages(cpu, first_pruned, cpu->tail.first_on_outputs, cpu->output_rows, batch->output_count);
  const int tile = runner_logit_rows(&cpu->config);
  for (int first = 0; first < batch->output_count; first += tile) {
    pass->first_output = first;
    run_stages(cpu, cpu->tail.first_on_outputs, cpu->plan->count, cpu->output_rows + first,
               min_int(tile, batch->output_count - first));
  }
  accept_drafts(pass);
  if (batch->span_count) sum_spans(cpu);
  cpu->result_count = batch->output_count;
  cpu->top_count = batch->top_count;
  return true;
}

static bool collect(Runner *runner, TokenResult *results, TopToken *tops, Error *error) {
  (void)error;
  const CpuRunner *cpu = (CpuRunner *)runner;
  const size_t count = cpu->result_count;
  if (count > 0) memcpy(results, cpu->pass.results, count * sizeof *results);
  if (count > 0 && cpu->top_count > 0) memcpy(tops, cpu->pass.tops, count * cpu->top_count * sizeof *tops);
  return true;
}

static bool buffer_holds(const CpuRunner *cpu, Buffer buffer, size_t count, Error *error) {
  return count <= cpu->buffer_floats[buffer] ||
         FAIL(error, ERROR_USAGE, "buffer %d holds %zu values, not %zu", (int)buffer,
              cpu->buffer_floats[buffer], count);
}

static bool write_buffer(Runner *runner, Buffer buffer, const float *values, size_t count, Error *error) {
  const CpuRunner *cpu = (CpuRunner *)runner;
  if (!buffer_holds(cpu, buffer, count, error)) return false;
  memcpy(cpu->pass.buffers[buffer], values, count * sizeof *values);
  return true;
}

static bool read_buffer(Runner *runner, Buffer buffer, float *values, size_t count, Error *error) {
  const CpuRunner *cpu = (CpuRunner *)runner;
  if (!buffer_holds(cpu, buffer, count, error)) return false;
  memcpy(values, cpu->pass.buffers[buffer], count * sizeof *values);
  return true;
}

// The key passes through the value's row on its way into its column.
void cpu_store_quantized(const CpuCache *cache, char *head, int token, const float *key, const float *value,
                         int size) {
  int8_t *codes = (int8_t *)head + cache->key_bytes + (size_t)token * cache->value_stride;
  cached_scales(cache, head, false)[token] = kv_quantize(codes, key, size);
  for (size_t i = 0; i < (size_t)size; i++) head[i * PAGE_TOKENS + token] = (char)codes[i];
  cached_scales(cache, head, true)[token] = kv_quantize(codes, value, size);
  memset(codes + size, 0, (size_t)(cache->value_stride - size));
}

// Copies a page from `in`, or else to `out`.
static bool cross_page(const CpuRunner *cpu, int layer, int page, const float *in, float *out, Error *error) {
  const Pass *pass = &cpu->pass;
  if (layer < 0 || layer >= pass->shape.layers || page < 0 || page >= cpu->config.pages)
    return FAIL(error, ERROR_USAGE, "the cache has no page %d in layer %d", page, layer);
  const CpuCache *cache = &pass->cache;
  const size_t size = pass->shape.head_size, bytes = dtype_bytes(cache->type), heads = pass->shape.kv_heads;
  for (size_t row = 0; row < heads * PAGE_TOKENS; row++) {
    char *keys = cached_head(pass, layer, page, (int)(row / PAGE_TOKENS));
    char *value = keys + cache->key_bytes + row % PAGE_TOKENS * cache->value_stride * bytes;
    const size_t value_at = (heads * PAGE_TOKENS + row) * size;
    if (in && cache->type == DTYPE_I8) {
      cpu_store_quantized(cache, keys, (int)(row % PAGE_TOKENS), in + row * size, in + value_at, (int)size);
      continue;
    }
    if (in) dtype_from_f32(memset(value, 0, cache->value_stride * bytes), cache->type, in + value_at, size);
    if (out) dtype_to_f32(out + value_at, value, cache->type, size);
    for (size_t i = 0; i < size; i++) {
      char *key = keys + (i * PAGE_TOKENS + row % PAGE_TOKENS) * bytes;
      if (in) dtype_from_f32(key, cache->type, in + row * size + i, 1);
      if (out) dtype_to_f32(out + row * size + i, key, cache->type, 1);
      if (!out || cache->type != DTYPE_I8) continue;
      out[row * size + i] *= cached_scales(cache, keys, false)[row % PAGE_TOKENS];
      out[value_at + i] *= cached_scales(cache, keys, true)[row % PAGE_TOKENS];
    }
  }
  return true;
}

static bool write_page(Runner *runner, int layer, int page, const float *values, Error *error) {
  return cross_page((CpuRunner *)runner, layer, page, values, NULL, error);
}

static bool read_page(Runner *runner, int layer, int page, float *values, Error *error) {
  return cross_page((CpuRunner *)runner, layer, page, NULL, values, error);
}

static void close_runner(Runner *runner) {
  CpuRunner *cpu = (CpuRunner *)runner;
  const Pass *pass = &cpu->pass;
  void *const owned[] = {pass->cache.heads, pass->cache.tokens, pass->packed,   pass->scratch, pass->runs,
                         pass->sampled,     pass->places,       pass->results,  pass->tops,    cpu->all_rows,
                         cpu->output_rows,  pass->cos_sin,      pass->gathered, cpu->span_sums};
  for (size_t i = 0; i < COUNT_OF(owned); i++) free(owned[i]);
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) free(pass->buffers[buffer]);
  free(cpu);
}

// Allocates until one allocation fails. Nothing is cleared, so memory becomes resident only as it is used.
typedef struct {
  size_t bytes;
  bool failed;
  Error *error;
} CpuAllocator;

static void *take(CpuAllocator *allocator, size_t count, size_t item_bytes) {
  void *memory = allocator->failed ? NULL : cpu_allocate(count, item_bytes, allocator->error);
  allocator->failed = !memory;
  allocator->bytes += size_product(count, item_bytes);
  return memory;
}

static bool allocate_cache(CpuRunner *cpu, Error *error) {
  const PlanShape *shape = &cpu->plan->shape;
  CpuCache *cache = &cpu->pass.cache;
  const size_t column_bytes = PAGE_TOKENS * dtype_bytes(cpu->config.kv_type);
  cache->type = cpu->config.kv_type;
  cache->value_stride = round_up(shape->head_size, cpu->kernels->panel);
  cache->key_bytes = shape->head_size * column_bytes;
  cache->head_bytes = cache->key_bytes + cache->value_stride * column_bytes;
  if (cache->type == DTYPE_I8) cache->head_bytes += sizeof(float[2][PAGE_TOKENS]);
  CpuAllocator allocator = {.error = error};
  cache->heads = take(&allocator, cpu->config.pages,
                      size_product((size_t)shape->layers * shape->kv_heads, cache->head_bytes));
  cpu->base.kv_bytes = allocator.bytes;
  return !allocator.failed;
}

static bool allocate_scratch(CpuRunner *cpu, Error *error) {
  Pass *pass = &cpu->pass;
  const RunnerConfig *config = &cpu->config;
  const int rows = config->max_rows, logit_rows = runner_logit_rows(config);
  CpuAllocator allocator = {.error = error};
  int columns = 0;
  bool rotates = false;
  size_t heads_width = 0;
  for (const Stage *stage = cpu->plan->stages; stage < cpu->plan->stages + cpu->plan->count; stage++) {
    columns = max_int(columns, stage->weight.columns);
    if (stage_needs_whole_heads(stage, pass->cache.type)) heads_width = stage->weight.rows;
    rotates |= stage->rotary.frequencies != NULL;
  }
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    size_t width = plan_row_elements(cpu->plan, buffer, config->context);
    if (buffer == BUFFER_GEMM && width < heads_width) width = heads_width;
    cpu->buffer_floats[buffer] = size_product(buffer == BUFFER_LOGITS ? logit_rows : rows, width);
    pass->buffers[buffer] = take(&allocator, cpu->buffer_floats[buffer], sizeof(float));
  }
  pass->packed = take(&allocator, cpu->kernels->packed_bytes(rows, columns), 1);
  pass->scratch_floats = scratch_floats_for(&pass->shape, cpu->kernels);
  pass->scratch = take(&allocator, pool_threads(pass->pool), pass->scratch_floats * sizeof(float));
  pass->cache.tokens = take(&allocator, config->pages, PAGE_TOKENS * sizeof(int32_t));
  pass->gathered =
      take(&allocator,
           (size_t)min_int(rows, SHARED_ROWS) * pass->shape.heads * ceil_div(config->context, SPAN_TOKENS),
           gathered_floats(&pass->shape) * sizeof(float));
  pass->runs = take(&allocator, rows, sizeof(RowRun));
  pass->sampled = take(&allocator, config->max_sequences, sizeof(int32_t));
  pass->places = take(&allocator, rows, sizeof(Place));
  pass->cos_sin = take(&allocator, rotates ? rows : 0, 2 * sizeof(float) * pass->shape.head_size);
  pass->results = take(&allocator, rows, sizeof(TokenResult));
  pass->tops = take(&allocator, rows, MAX_TOP_TOKENS * sizeof(TopToken));
  cpu->all_rows = take(&allocator, rows, sizeof(int));
  cpu->output_rows = take(&allocator, rows, sizeof(int));
  cpu->base.scratch_bytes = allocator.bytes;
  if (allocator.failed) return false;
  for (int i = 0; i < rows; i++) cpu->all_rows[i] = i;
  memset(pass->sampled, 0, config->max_sequences * sizeof(int32_t));
  return true;
}

Runner *cpu_runner_open(const CpuKernels *kernels, Pool *pool, const Plan *plan, const RunnerConfig *config,
                        Error *error) {
  CpuRunner *cpu = allocate(1, sizeof *cpu, error);
  if (!cpu) return NULL;
  cpu->base = (Runner){.depth = 1,
                       .submit = submit,
                       .collect = collect,
                       .reserve_spans = reserve_spans,
                       .kernel_name = kernel_name,
                       .close = close_runner,
                       .write_buffer = write_buffer,
                       .read_buffer = read_buffer,
                       .write_page = write_page,
                       .read_page = read_page};
  cpu->kernels = kernels;
  cpu->plan = plan;
  cpu->config = *config;
  cpu->pass = (Pass){.pool = pool, .shape = plan->shape, .context = config->context};
  cpu->tail = plan_tail(plan);
  if (allocate_cache(cpu, error) && allocate_scratch(cpu, error)) return &cpu->base;
  close_runner(&cpu->base);
  return NULL;
}
