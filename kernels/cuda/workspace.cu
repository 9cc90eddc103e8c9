// Sizes and allocates everything that a plan's steps touch, so that a step allocates nothing.
#include "kernels/cuda/workspace.cuh"

#include <algorithm>
#include <cstdlib>

DType Workspace::buffer_type(Buffer buffer) const {
  const bool computed = buffer == BUFFER_NORMED || buffer == BUFFER_QUERY || buffer == BUFFER_ATTENDED ||
                        buffer == BUFFER_HIDDEN;
  return computed ? config.dtype : DTYPE_F32;
}

Cache Workspace::layer_cache(int layer) const {
  Cache view = {cache, plan->shape.kv_heads, plan->shape.head_size};
  if (cache) view.data = cache + view.page_elements() * dtype_bytes(config.kv_type) * config.pages * layer;
  return view;
}

Cache Workspace::layer_scales(int layer) const {
  Cache view = {nullptr, plan->shape.kv_heads, 1};
  if (config.kv_type == DTYPE_I8)
    view.data = static_cast<float *>(layer_cache(plan->shape.layers).data) +
                view.page_elements() * config.pages * layer;
  return view;
}

// Keeps the first failure, so that a list of allocations needs one check.
struct Allocator {
  Workspace &space;
  Error *error;
  bool failed = false;

  template <typename T>
  void operator()(T *&out, size_t count, size_t item_bytes, const char *purpose = "scratch",
                  bool on_host = false) {
    if (failed || count == 0) return;
    const size_t bytes = size_product(count, item_bytes);
    out = static_cast<T *>(space.allocations.add(bytes, on_host, purpose, error));
    failed = !out;
    if (!on_host) space.scratch_bytes += bytes;
  }
};

static size_t row_elements(const Workspace &space, Buffer buffer) {
  size_t elements = plan_row_elements(space.plan, buffer, space.config.context);
  for (size_t i = 0; i < space.plan->count; i++) {
    const Stage &stage = space.plan->stages[i];
    if (stage.kind != STAGE_LINEAR) continue;
    if (buffer == BUFFER_NORMED && stage.norm.gain) elements = space.plan->shape.width;
    const bool two_passes = space.needs_whole_heads(stage) ||
                            (space.config.gemm == GEMM_CUBLAS && stage.epilogue != EPILOGUE_STORE);
    if (buffer == BUFFER_GEMM && two_passes) elements = std::max<size_t>(elements, stage.weight.rows);
  }
  return elements;
}

static void allocate_buffers(Workspace &space, Allocator &add) {
  const RunnerConfig &config = space.config;
  const PlanShape &shape = space.plan->shape;
  const size_t rows = config.max_rows, compute_bytes = dtype_bytes(config.dtype);
  add(space.cache, size_t(shape.layers) * config.pages,
      2 * shape.kv_heads * PAGE_TOKENS * kv_head_bytes(config.kv_type, shape.head_size), "the KV cache");
  space.kv_bytes = std::exchange(space.scratch_bytes, 0);

  for (int i = 0; i < BUFFER_COUNT; i++) {
    const Buffer buffer = static_cast<Buffer>(i);
    add(space.buffers[i],
        size_product(buffer == BUFFER_LOGITS ? runner_logit_rows(&config) : rows,
                     row_elements(space, buffer)),
        dtype_bytes(space.buffer_type(buffer)));
  }
  add(space.row_sums, rows * blocks_of(shape.width, 8), sizeof(float2));
  for (int i = 0; i < space.dequantized_buffers(); i++)
    add(space.dequantized[i], space.dequantized_elements(), compute_bytes);
  const size_t split_blocks = max_split_blocks(space.stream.gpu);
  add(space.attention_partials, split_blocks, (shape.head_size + 4) * sizeof(float));
  add(space.attention_arrivals, split_blocks, sizeof(unsigned));
  const size_t partial_tiles = space.has_stage(STAGE_LINEAR) ? max_partial_tiles(space.gpu) : 0;
  add(space.gemm_partials, partial_tiles * MAX_STREAMING_ROWS, STREAMING_COLUMNS * sizeof(float));
  add(space.gemm_arrivals, partial_tiles, sizeof(unsigned));
  add(space.best_keys, runner_logit_rows(&config), sizeof *space.best_keys);
  add(space.sample_arrivals, runner_logit_rows(&config), sizeof(unsigned));
  add(space.adjusted_logits, min_int(runner_logit_rows(&config), ADJUSTED_ROWS),
      row_elements(space, BUFFER_LOGITS) * sizeof(float));
  add(space.sampled, config.max_sequences, slot_rows(config) * sizeof(int));
  add(space.next_positions, config.max_drafts ? config.max_sequences : 0, slot_rows(config) * sizeof(int));
  add(space.page_tokens, config.pages, PAGE_TOKENS * sizeof(int));
  add(space.sink, 1, sizeof(uint32_t));
  add(space.results, MAX_STEPS_IN_FLIGHT * rows, sizeof(TokenResult), "results", true);
  add(space.tops, MAX_STEPS_IN_FLIGHT * rows, MAX_TOP_TOKENS * sizeof(TopToken), "results", true);
}

static void fold_all_constants(Workspace &space, Allocator &add) {
  const Plan &plan = *space.plan;
  size_t total = 0;
  const auto padded = [&](size_t i) {
    return stage_has_gemm(&plan.stages[i]) ? plan.stages[i].weight.rows + COLUMN_PADDING : 0;
  };
  for (size_t i = 0; i < plan.count; i++) total += padded(i);
  Column *next = nullptr;
  add(next, total, sizeof(Column));
  for (size_t i = 0; i < plan.count && !add.failed; next += padded(i++)) {
    const Stage &stage = plan.stages[i];
    if (!stage_has_gemm(&stage)) continue;
    space.constants[i] = next;
    fold_constants(space.stream, space.config.dtype, next, stage, plan.shape, space.next_gain(i));
  }
}

bool workspace_open(Workspace &space, const CudaBackend &backend, const Plan *plan,
                    const RunnerConfig &config, Error *error) {
  space.backend = &backend;
  space.set_plan(plan);
  space.config = config;
  Stream &stream = space.stream;
  space.gpu = stream.gpu = backend.gpu;
  space.constants = static_cast<Column **>(allocate(plan->count, sizeof(Column *), error));
  if (!space.constants) return false;
  if (!cuda_ok(cudaStreamCreateWithFlags(&stream.handle, cudaStreamNonBlocking), "making a stream", error))
    return false;
  Allocator add = {space, error};
  allocate_buffers(space, add);
  fold_all_constants(space, add);
  void *cublas_memory = nullptr;
  if (config.gemm == GEMM_CUBLAS) add(cublas_memory, CUBLAS_WORKSPACE_BYTES, 1);
  if (add.failed || (cublas_memory && !(space.cublas = cublas_open(stream.handle, cublas_memory, error))))
    return false;
  int driver = 0;
  stream.note(cudaDriverGetVersion(&driver));
  const bool graphs_can_overlap = min_int(driver, CUDART_VERSION) >= 12030;
  stream.overlap = config.overlap && stream.gpu.capability >= 90 && (graphs_can_overlap || !config.graphs);
  stream.launches = 0;
  return cuda_ok(stream.status, "preparing the plan", error);
}

void workspace_close(Workspace &space) {
  if (space.stream.handle) cudaStreamSynchronize(space.stream.handle);
  cublas_close(space.cublas);
  unload_kernels(space);
  if (space.stream.handle) cudaStreamDestroy(space.stream.handle);
  space.allocations.release();
  free(space.constants);
}
