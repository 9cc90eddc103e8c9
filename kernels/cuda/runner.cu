// Queues steps on the GPU ahead of the host. A step whose shape has been seen before replays as a graph, and
// one that merely continues the last needs no upload: the device has already advanced its description.
#include <algorithm>
#include <cstdlib>

#include "kernels/cuda/graphs.cuh"
#include "kernels/cuda/timer.cuh"
#include "kernels/cuda/workspace.cuh"

struct Flight {
  char *description;  // pinned
  cudaEvent_t done;
  int outputs, top_count;
};

struct CudaRunner : Runner {
  int device;
  Workspace space;
  bool samples;       // the plan does
  char *description;  // the Step on the device
  char *expected;     // what that holds once the queued steps have run, if `expected_shape` has rows
  StepShape expected_shape;
  Step last;  // for replay
  Flight flights[MAX_STEPS_IN_FLIGHT];
  uint64_t submitted, collected;
  Graphs graphs;
  KernelTimer *timer;  // when profiling
};

static CudaRunner *enter(Runner *runner) {
  auto *self = static_cast<CudaRunner *>(runner);
  cudaSetDevice(self->device);
  return self;
}

static void capture(Workspace &space, const Step &step, Graph &graph) {
  Stream &stream = space.stream;
  const uint64_t before = stream.launches;
  cudaGraph_t captured = nullptr;
  stream.note(cudaStreamBeginCapture(stream.handle, cudaStreamCaptureModeRelaxed));
  launch_step(space, step, nullptr);
  stream.note(cudaStreamEndCapture(stream.handle, &captured));
  if (stream.status == cudaSuccess)
    stream.note(cudaGraphInstantiateWithFlags(&graph.executable, captured, 0));
  if (captured) cudaGraphDestroy(captured);
  graph.launches = std::exchange(stream.launches, before) - before;
}

static void run_step(CudaRunner *self, const Step &step, float *distributions) {
  Workspace &space = self->space;
  const NamedRange range(step.shape.decodes() || step.shape.speculates ? "decode step" : "prefill step");
  self->last = step;
  space.stream.follows_kernel = false;
  Graph *graph = space.config.graphs && !distributions ? self->graphs.find(step.shape) : nullptr;
  if (graph) {
    if (!graph->executable) capture(space, step, *graph);
    if (graph->executable) space.stream.note(cudaGraphLaunch(graph->executable, space.stream.handle));
    space.stream.launches += graph->launches;
    return;
  }
  if (self->timer) timer_begin_step(*self->timer, space.stream);
  launch_step(space, step, distributions);
  if (self->timer) timer_end_step(space.stream);
}

static void upload_unless_expected(CudaRunner *self, const char *description, const StepShape &shape,
                                   size_t bytes) {
  const RunnerConfig &config = self->space.config;
  Stream &stream = self->space.stream;
  if (!same_shape(shape, self->expected_shape) || memcmp(description, self->expected, bytes) != 0) {
    stream.note(
        cudaMemcpyAsync(self->description, description, bytes, cudaMemcpyHostToDevice, stream.handle));
  }
  self->expected_shape = shape.advances ? shape : StepShape{};
  if (!shape.advances) return;
  memcpy(self->expected, description, bytes);
  const Step next = step_at(self->expected, shape, config.context);
  for (int i = 0; i < shape.rows; i++) NextRow(next, i, config.max_rows).write(next, i);
}

static bool submit(Runner *runner, const Batch *batch, Error *error) {
  CudaRunner *self = enter(runner);
  Workspace &space = self->space;
  const int turn = self->submitted % MAX_STEPS_IN_FLIGHT, context = space.config.context;
  Flight &flight = self->flights[turn];
  flight.outputs = self->samples ? batch->output_count : 0;
  flight.top_count = batch->top_count;

  const StepShape shape = space.shape_of(*batch);
  const size_t bias_bytes = step_write(step_at(flight.description, shape, context), *batch,
                                       turn * space.config.max_rows, turn * runner_token_rows(&space.config),
                                       space.plan->shape.vocabulary, slot_rows(space.config));
  upload_unless_expected(self, flight.description, shape, step_bytes(shape, context) + bias_bytes);
  run_step(self, step_at(self->description, shape, context), batch->distributions);
  space.stream.note(cudaEventRecord(flight.done, space.stream.handle));
  self->launches = space.stream.launches;
  if (!cuda_ok(space.stream.status, "starting a step", error)) return false;
  self->submitted++;
  return true;
}

static bool collect(Runner *runner, TokenResult *results, TopToken *tops, Error *error) {
  CudaRunner *self = enter(runner);
  const int turn = self->collected++ % MAX_STEPS_IN_FLIGHT;
  const Flight &flight = self->flights[turn];
  if (!cuda_ok(cudaEventSynchronize(flight.done), "running a step", error)) return false;
  const size_t first = size_t(turn) * self->space.config.max_rows;
  std::copy_n(self->space.results + first, flight.outputs, results);
  for (int i = 0; flight.top_count > 0 && i < flight.outputs; i++) {
    std::copy_n(self->space.tops + (first + i) * MAX_TOP_TOKENS, flight.top_count,
                tops + size_t(i) * flight.top_count);
  }
  if (const float *sums = self->space.span_sums)
    self->span_sums =
        sums + size_t(turn) * runner_token_rows(&self->space.config) * self->space.plan->shape.width;
  if (!self->timer) return true;
  timer_read_step(*self->timer, self->space.stream);
  return cuda_ok(self->space.stream.status, "timing a step", error);
}

static bool reserve_spans(Runner *runner, Error *error) {
  Workspace &space = enter(runner)->space;
  const size_t spans = size_t{MAX_STEPS_IN_FLIGHT} * runner_token_rows(&space.config);
  const size_t bytes = spans * space.plan->shape.width * sizeof(float);
  if (!space.span_sums)
    space.span_sums = static_cast<float *>(space.allocations.add(bytes, true, "embeddings", error));
  return space.span_sums != nullptr;
}

static void replay(Runner *runner, int times) {
  CudaRunner *self = enter(runner);
  self->space.stream.follows_kernel = false;
  for (int i = 0; i < times; i++) launch_step(self->space, self->last, nullptr);
}

static const char *kernel_name(const Runner *runner, size_t stage, int rows, int sequences) {
  const Workspace &space = static_cast<const CudaRunner *>(runner)->space;
  return space.kernel_name(space.plan->stages[stage], rows, sequences);
}

// Copies `count` values between f32 on the host and `type` on the device: up from `source`, or down to `out`.
static bool transfer(CudaRunner *self, void *memory, DType type, size_t count, const float *source,
                     float *out, Error *error) {
  const size_t bytes = count * dtype_bytes(type);
  void *host = allocate(bytes, 1, error);
  if (!host) return false;
  Stream &stream = self->space.stream;
  if (source) dtype_from_f32(host, type, source, count);
  stream.note(cudaMemcpyAsync(source ? memory : host, source ? host : memory, bytes, cudaMemcpyDefault,
                              stream.handle));
  stream.note(cudaStreamSynchronize(stream.handle));
  if (out) dtype_to_f32(out, host, type, count);
  free(host);
  return cuda_ok(stream.status, "copying a buffer", error);
}

static bool transfer_buffer(Runner *runner, Buffer buffer, size_t count, const float *source, float *out,
                            Error *error) {
  CudaRunner *self = enter(runner);
  return transfer(self, self->space.buffers[buffer], self->space.buffer_type(buffer), count, source, out,
                  error);
}

// A page of Int8, and its scales.
static bool transfer_quantized(CudaRunner *self, char *memory, float *device_scales, const float *source,
                               float *out, Error *error) {
  const size_t size = self->space.plan->shape.head_size, heads = self->space.layer_scales(0).page_elements();
  auto *scales = static_cast<float *>(allocate(heads, kv_head_bytes(DTYPE_I8, size), error));
  if (!scales) return false;
  auto *codes = reinterpret_cast<int8_t *>(scales + heads);
  for (size_t i = 0; source && i < heads; i++)
    scales[i] = 128 * kv_quantize(codes + i * size, source + i * size, size);
  for (size_t i = 0; source && i < heads * size; i++) codes[i] ^= INT8_MIN;
  Stream &stream = self->space.stream;
  void *host = codes;
  stream.note(cudaMemcpyAsync(source ? memory : host, source ? host : memory, heads * size, cudaMemcpyDefault,
                              stream.handle));
  const bool copied = transfer(self, device_scales, DTYPE_F32, heads, source ? scales : nullptr,
                               out ? scales : nullptr, error);
  for (size_t i = 0; out && i < heads * size; i++) out[i] = (codes[i] ^ INT8_MIN) * (scales[i / size] / 128);
  free(scales);
  return copied;
}

static bool transfer_page(Runner *runner, int layer, int page, const float *source, float *out,
                          Error *error) {
  CudaRunner *self = enter(runner);
  const Cache cache = self->space.layer_cache(layer);
  const DType type = self->space.config.kv_type;
  char *memory = static_cast<char *>(cache.data) + page * cache.page_elements() * dtype_bytes(type);
  if (const Cache scales = self->space.layer_scales(layer); scales.data) {
    return transfer_quantized(self, memory, static_cast<float *>(scales.data) + page * scales.page_elements(),
                              source, out, error);
  }
  return transfer(self, memory, type, cache.page_elements(), source, out, error);
}

Workspace &cuda_runner_workspace(Runner *runner) { return enter(runner)->space; }

void cuda_runner_forget_graphs(Runner *runner) { enter(runner)->graphs.forget(); }

static void close_runner(Runner *runner) {
  CudaRunner *self = enter(runner);
  workspace_close(self->space);
  self->graphs.forget();
  timer_close(self->timer);
  for (const Flight &flight : self->flights) {
    if (flight.done) cudaEventDestroy(flight.done);
  }
  free(self);
}

static bool open_descriptions(CudaRunner *self, Error *error) {
  const RunnerConfig &config = self->space.config;
  StepShape largest = {};
  largest.rows = largest.outputs = config.max_rows;
  largest.spans = runner_token_rows(&config);
  largest.sequences = config.max_sequences;
  largest.tiles = config.max_rows / 64 + config.max_sequences;
  largest.speculates = config.max_drafts > 0;
  const int drafts = min_int(config.max_sequences * config.max_drafts, MAX_STEP_DRAFTS);
  const size_t mask_bytes = mask_words(self->space.plan->shape.vocabulary) * sizeof(uint32_t);
  const size_t bias_bytes =
      config.max_sequences * (sizeof(TokenBias[MAX_BIASES]) + mask_bytes) + drafts * mask_bytes;
  const size_t bytes = (step_bytes(largest, config.context) + bias_bytes + 15) / 16 * 16;
  Allocations &memory = self->space.allocations;
  self->description = static_cast<char *>(memory.add(bytes, false, "a step", error));
  if (!self->description) return false;
  self->expected = static_cast<char *>(memory.add(bytes * (1 + MAX_STEPS_IN_FLIGHT), true, "steps", error));
  for (int i = 0; self->expected && i < MAX_STEPS_IN_FLIGHT; i++) {
    self->flights[i].description = self->expected + (1 + i) * bytes;
    if (!cuda_ok(cudaEventCreateWithFlags(&self->flights[i].done, cudaEventDisableTiming), "making an event",
                 error))
      return false;
  }
  self->stream = self->space.stream.handle;
  self->kv_bytes = self->space.kv_bytes;
  self->scratch_bytes = self->space.scratch_bytes + bytes;
  return self->expected != nullptr;
}

// In deterministic mode no other GEMM can take over from the streaming one, whose tiles are a grid's y.
static bool fits_streaming_grids(const Gpu &gpu, const Plan &plan, const RunnerConfig &config, Error *error) {
  const int tile_rows =
      gpu.hopper ? STREAMING_SHAPES[COUNT_OF(STREAMING_SHAPES) - 1].rows : MAX_STREAMING_ROWS;
  for (const Stage *stage = plan.stages; stage < plan.stages + plan.count; stage++) {
    if (!stage_has_gemm(stage)) continue;
    const int most = UINT16_MAX / blocks_of(stage->weight.rows, STREAMING_COLUMNS) * tile_rows;
    if ((stage->on_outputs ? runner_logit_rows(&config) : config.max_rows) > most)
      return FAIL(error, ERROR_USAGE,
                  "deterministic takes at most %d rows of this model a step; lower step-tokens", most);
  }
  return true;
}

Runner *cuda_open_runner(Backend *backend, const Plan *plan, const RunnerConfig *config, Error *error) {
  const CudaBackend &owner = *static_cast<CudaBackend *>(backend);
  const int head_size = plan->shape.head_size;
  if (config->kv_type == DTYPE_I8 && (head_size % 16 != 0 || head_size > MAX_FLASH_HEAD_SIZE)) {
    error_set(error, ERROR_UNSUPPORTED,
              "kv-dtype int8 on a GPU needs a head size that is a multiple of 16, up to %d, and not %d",
              MAX_FLASH_HEAD_SIZE, head_size);
    return nullptr;
  }
  if (config->kv_type != config->dtype && config->kv_type != DTYPE_I8) {
    error_set(error, ERROR_UNSUPPORTED,
              "on a GPU the KV cache must be int8, or %s like the activations, and not %s",
              dtype_name(config->dtype), dtype_name(config->kv_type));
    return nullptr;
  }
  if (config->deterministic && !fits_streaming_grids(owner.gpu, *plan, *config, error)) return nullptr;
  auto *self = static_cast<CudaRunner *>(allocate(1, sizeof(CudaRunner), error));
  if (!self) return nullptr;
  self->device = owner.device;
  self->depth = MAX_STEPS_IN_FLIGHT;
  self->submit = submit;
  self->collect = collect;
  self->reserve_spans = reserve_spans;
  self->kernel_name = kernel_name;
  self->load_tuning = cuda_load_tuning;
  self->replay = replay;
  self->close = close_runner;
  self->write_buffer = [](Runner *runner, Buffer buffer, const float *values, size_t count, Error *failure) {
    return transfer_buffer(runner, buffer, count, values, nullptr, failure);
  };
  self->read_buffer = [](Runner *runner, Buffer buffer, float *values, size_t count, Error *failure) {
    return transfer_buffer(runner, buffer, count, nullptr, values, failure);
  };
  self->write_page = [](Runner *runner, int layer, int page, const float *values, Error *failure) {
    return transfer_page(runner, layer, page, values, nullptr, failure);
  };
  self->read_page = [](Runner *runner, int layer, int page, float *values, Error *failure) {
    return transfer_page(runner, layer, page, nullptr, values, failure);
  };
  self->samples = plan->stages[plan->count - 1].kind == STAGE_SAMPLE;
  if (workspace_open(enter(self)->space, owner, plan, *config, error) && open_descriptions(self, error) &&
      (!config->log || timer_open(&self->timer, self->space.stream, config->log, error)))
    return self;
  close_runner(self);
  return nullptr;
}
