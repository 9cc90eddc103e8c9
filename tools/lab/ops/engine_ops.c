// The ops that the engine has. Each is a case of the op tests at the user's size, and runs through the
// back-end interface.
#include <string.h>

#include "tools/lab/ops/probe.h"

enum { MOST_ROWS = 1 << 24, PROJECTION_K = 64 };

typedef struct {
  OpCase spec;
  int sequences, rows_each, length;  // a sequence's rows are the last of its `length` tokens
  double row_flops;                  // on average
  bool as_primitives;
  GemmChoice gemm;
  bool preceded;  // by a projection, whose epilogue prepares the norm as it does in a model
} StageOp;

static Batch make_batch(Probe *probe, const StageOp *op) {
  const int pages_each = ceil_div(op->length, PAGE_TOKENS), rows = op->sequences * op->rows_each;
  BatchSequence *sequences = probe_array(probe, op->sequences, sizeof *sequences);
  int32_t *pages = probe_array(probe, (size_t)op->sequences * pages_each, sizeof *pages);
  for (int i = 0; i < op->sequences * pages_each; i++) pages[i] = i;
  for (int i = 0; i < op->sequences; i++) {
    sequences[i] = (BatchSequence){i, op->length - op->rows_each, op->rows_each,
                                   .pages = pages + (size_t)i * pages_each};
  }
  return (Batch){op->sequences, rows, .sequences = sequences,
                 .tokens = probe_array(probe, rows, sizeof(int32_t))};
}

static DType buffer_type(const Probe *probe, Buffer buffer) {
  const bool is_f32 = buffer == BUFFER_RESIDUAL || buffer == BUFFER_GEMM || buffer == BUFFER_SCORES;
  return is_f32 || !probe->lab->backend->is_gpu ? DTYPE_F32 : probe->trial->dtype;
}

static size_t buffer_values(const Primitives *problem, Buffer buffer) {
  return problem->config.max_rows * plan_row_elements(problem->plan, buffer, problem->config.context);
}

static double buffer_bytes(const Probe *probe, const Primitives *problem, Buffer buffer) {
  return (double)(buffer_values(problem, buffer) * dtype_bytes(buffer_type(probe, buffer)));
}

static Buffer output_of(const Plan *plan) { return plan->stages[plan->count - 1].output; }

// Also counts their bytes, with those of the output.
static void make_inputs(Probe *probe, Primitives *problem, const StageOp *op) {
  const Plan *plan = problem->plan;
  const Buffer input = plan->stages[0].input, output = output_of(plan);
  Measurement *out = probe->out;
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const bool read = buffer == input || (buffer == output && buffer == BUFFER_RESIDUAL);
    if (read)
      problem->buffers[buffer] =
          probe_random(probe, buffer_values(problem, buffer), buffer_type(probe, buffer), 3);
    const double bytes = read || buffer == output ? buffer_bytes(probe, problem, buffer) : 0;
    out->extra_bytes -= bytes;
    out->bytes += bytes * (read + (buffer == output));
  }
  if (output == BUFFER_SCORES) out->bytes *= (op->length + 1) / (2.0 * op->length);  // the causal half
  if (input != BUFFER_QUERY) return;
  const size_t cached = problem->config.pages * reference_page_elements(&plan->shape);
  problem->pages = probe_random(probe, cached, probe->trial->dtype, 2);
  out->memory_bytes = (double)(cached * dtype_bytes(probe->trial->dtype));
  out->bytes += out->memory_bytes * op->length / round_up(op->length, PAGE_TOKENS);
}

static bool load_inputs(Probe *probe, Runner *runner, const Primitives *problem, const float *poison) {
  const Buffer output = output_of(problem->plan);
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const float *values = problem->buffers[buffer] || buffer != output ? problem->buffers[buffer] : poison;
    if (values && !runner->write_buffer(runner, buffer, values, buffer_values(problem, buffer), probe->error))
      return false;
  }
  const size_t elements = reference_page_elements(&problem->plan->shape);
  for (int page = 0; problem->pages && page < problem->config.pages; page++)
    if (!runner->write_page(runner, 0, page, problem->pages + page * elements, probe->error)) return false;
  return true;
}

// Names the stages' kernels, and counts what they hold.
static void describe(Measurement *out, const Runner *runner, const Plan *plan, size_t first,
                     const RunnerConfig *config) {
  for (size_t i = first; i < plan->count; i++) {
    const Stage *stage = &plan->stages[i];
    const size_t used = strlen(out->kernel);
    (void)snprintf(out->kernel + used, sizeof out->kernel - used, "%s%s", used ? " + " : "",
                   runner->kernel_name(runner, i, config->max_rows, config->max_sequences));
    if (stage->kind != STAGE_LINEAR && stage->kind != STAGE_MATMUL) continue;
    const size_t bytes = dtype_bytes(stage->weight.format.type) * stage->weight.rows * stage->weight.columns;
    out->bytes += (double)bytes;
    out->memory_bytes += (double)bytes;
  }
  out->extra_bytes += (double)runner->scratch_bytes;
  out->memory_bytes += (double)runner->scratch_bytes;
}

static void read_zeros(const void *context, int first, int count, float *out) {
  (void)context, (void)first;
  memset(out, 0, sizeof *out * count * PROJECTION_K);
}

// Its weights are zeros, so the residual stays the op's input.
static bool put_projection_first(Plan *plan, Probe *probe) {
  Backend *backend = probe->lab->backend;
  const MatrixSource zeros = {"zeros", plan->shape.width, PROJECTION_K, read_zeros, .context = NULL};
  const Stage stage = plan->stages[0];
  Matrix weight;
  if (!backend->load_matrix(backend, &weight, &zeros, stage.weight.format, probe->error)) return false;
  plan->count = 0;
  plan->shape.head_size = PROJECTION_K;
  plan_add(plan, 0, BUFFER_ATTENDED, weight, NULL);
  plan_append(plan, stage);
  return !plan->out_of_memory || FAIL(probe->error, ERROR_MEMORY, "out of memory");
}

// Alone, the projection prepares no norm, so that cost stays in the op's time.
static bool subtract_projection(Probe *probe, Plan plan, const RunnerConfig *config, const Batch *batch) {
  Backend *backend = probe->lab->backend;
  Timing *timing = &probe->out->timing, alone;
  plan.count = 1;
  Runner *runner = backend->open_runner(backend, &plan, config, probe->error);
  const bool timed =
      runner && time_step(&alone, probe->lab, runner, batch, &probe->trial->timing, probe->error);
  if (runner) runner->close(runner);
  if (!timed) return false;
  *timing = (Timing){timing->median - alone.median, timing->least - alone.most, timing->most - alone.least,
                     timing->calls};
  return timing->median > 0 ||
         FAIL(probe->error, ERROR_UNSUPPORTED, "it is too short to tell from the kernel before it");
}

static bool check_and_time(Probe *probe, Runner *runner, const Plan *plan, Primitives *problem,
                           const StageOp *op) {
  Measurement *out = probe->out;
  Error *error = probe->error;
  const Batch batch = make_batch(probe, op);
  if (!probe->lab->backend->is_gpu && (double)runner->scratch_bytes > host_memory_bytes() / 2) {
    return FAIL(error, ERROR_MEMORY, "it needs %.1f GB, which is over half of the host's memory",
                (double)runner->scratch_bytes / 1e9);
  }
  make_inputs(probe, problem, op);
  problem->batch = op->spec.parts == PART_ATTENTION ? &batch : NULL;
  probe_consult_oracle(probe, problem, batch.row_count, op->row_flops);
  float *output = probe_output(probe);
  if (!load_inputs(probe, runner, problem, output) || !run_step(runner, &batch, error) ||
      !runner->read_buffer(runner, output_of(problem->plan), output, out->output_count, error))
    return false;
  out->launches = (int)runner->launches - op->preceded;
  out->flops = op->row_flops * batch.row_count;
  if (!probe_judge(probe)) return true;
  return time_step(&out->timing, probe->lab, runner, &batch, &probe->trial->timing, error) &&
         (!op->preceded || subtract_projection(probe, *plan, &problem->config, &batch));
}

static bool measure_stages(Probe *probe, StageOp *op, double values) {
  const Trial *trial = probe->trial;
  Backend *backend = probe->lab->backend;
  if ((double)op->sequences * op->length > MOST_ROWS)
    return FAIL(probe->error, ERROR_USAGE, "a step of the engine takes at most %d tokens here", MOST_ROWS);
  if (!values_fit(values, probe->error)) return false;
  op->spec.layers = 1;
  fixture_open(&probe->fixture, &op->spec, trial->int8 && trial->op->takes_int8 ? DTYPE_I8 : trial->dtype, 1);
  const RunnerConfig config = {.dtype = trial->dtype,
                               .kv_type = trial->dtype,
                               .max_rows = op->sequences * op->rows_each,
                               .max_sequences = op->sequences,
                               .context = op->length,
                               .pages = op->sequences * ceil_div(op->length, PAGE_TOKENS),
                               .gemm = op->gemm,
                               .overlap = trial->overlap};
  Plan primitives, loaded, plan = {0};
  fixture_expand(&primitives, &op->spec, &probe->fixture.plan, true, true);
  Primitives problem = {.plan = &primitives, .config = config};
  Runner *runner = NULL;
  if (fixture_upload(&loaded, &probe->fixture, backend, probe->error)) {
    fixture_expand(&plan, &op->spec, &loaded, op->as_primitives, op->as_primitives);
    if (!op->preceded || put_projection_first(&plan, probe))
      runner = backend->open_runner(backend, &plan, &config, probe->error);
    const bool lacks_cublas = !runner && op->gemm == GEMM_CUBLAS && probe->error->kind == ERROR_DEVICE;
    if (lacks_cublas) probe->error->kind = ERROR_UNSUPPORTED;
  }
  const bool measured = runner && check_and_time(probe, runner, &plan, &problem, op);
  if (measured) describe(probe->out, runner, &plan, op->preceded, &config);
  if (runner) runner->close(runner);
  plan_free(&plan);
  plan_free(&loaded);
  plan_free(&primitives);
  return measured;
}

// The sizes open with batch, length and heads.
static StageOp attention_op(const int *sizes, int head_size, int rows_each) {
  const OpCase spec = {.parts = PART_ATTENTION,
                       .width = UNUSED_SIZE,
                       .heads = sizes[2],
                       .kv_heads = sizes[2],
                       .head_size = head_size};
  return (StageOp){spec, sizes[0], rows_each, sizes[1], .as_primitives = true};
}

static bool attend(Probe *probe, int rows_each) {
  const int *sizes = probe->trial->sizes;
  const Backend *backend = probe->lab->backend;
  const double width = (double)sizes[2] * sizes[3];
  StageOp op = attention_op(sizes, sizes[3], rows_each);
  op.row_flops = 4 * width * (op.length - (rows_each - 1) / 2.0);
  op.as_primitives = probe->trial->variant == 0;
  if (!op.as_primitives && !backend->fuses_attention(backend, sizes[3]))
    return FAIL(probe->error, ERROR_UNSUPPORTED, "flash attention takes no heads of size %d here", sizes[3]);
  return measure_stages(probe, &op, 2 * width * op.sequences * ((double)rows_each + op.length + PAGE_TOKENS));
}

bool measure_attention(Probe *probe) { return attend(probe, probe->trial->sizes[1]); }
bool measure_decode_attention(Probe *probe) { return attend(probe, 1); }

bool measure_softmax(Probe *probe) {
  const int *sizes = probe->trial->sizes;
  const double width = (double)sizes[2] * sizes[1];
  StageOp op = attention_op(sizes, UNUSED_SIZE, sizes[1]);
  op.spec.alone = STAGE_SOFTMAX;
  op.row_flops = 5 * (width + sizes[2]) / 2;
  return measure_stages(probe, &op, width * op.sequences * op.length);
}

static StageOp one_sequence(OpCase spec, int rows, double row_flops) {
  return (StageOp){spec, .sequences = 1, .rows_each = rows, .length = rows, row_flops, .as_primitives = true};
}

static bool map_rows(Probe *probe, OpCase spec) {
  const int rows = probe->trial->sizes[0], width = probe->trial->sizes[1];
  StageOp op = one_sequence(spec, rows, NORM_OR_GELU_FLOPS * (double)width);
  return measure_stages(probe, &op, (2.0 * rows + UNUSED_SIZE) * width);
}

bool measure_norm(Probe *probe) {
  return map_rows(
      probe,
      (OpCase){
          .parts = PART_UP, .width = probe->trial->sizes[1], .hidden = UNUSED_SIZE, .alone = STAGE_NORM});
}

bool measure_gelu(Probe *probe) {
  static const Activation forms[] = {ACTIVATION_GELU_ERF, ACTIVATION_GELU_TANH, ACTIVATION_GELU_SIGMOID};
  return map_rows(probe, (OpCase){.parts = PART_UP,
                                  .width = UNUSED_SIZE,
                                  .hidden = probe->trial->sizes[1],
                                  .alone = STAGE_ACTIVATION,
                                  .activation = forms[probe->trial->variant]});
}

static bool measure_linear(Probe *probe, OpCase spec) {
  enum { PARTS_WITH_CUBLAS, PARTS, FUSED, IN_A_MODEL };
  const int *sizes = probe->trial->sizes, variant = probe->trial->variant;
  const double m = sizes[0], n = sizes[1], k = sizes[2];
  StageOp op = one_sequence(spec, sizes[0], 2 * n * k);
  op.as_primitives = variant < FUSED;
  op.gemm = variant == PARTS_WITH_CUBLAS ? GEMM_CUBLAS : GEMM_AUTO;
  op.preceded = variant == IN_A_MODEL;
  return measure_stages(probe, &op, m * k + n * k + m * n);
}

bool measure_norm_gemm_gelu(Probe *probe) {
  const int *sizes = probe->trial->sizes;
  return measure_linear(
      probe,
      (OpCase){.parts = PART_UP, .width = sizes[2], .hidden = sizes[1], .activation = ACTIVATION_GELU_TANH});
}

bool measure_gemm_add(Probe *probe) {
  return measure_linear(
      probe, (OpCase){.parts = PART_DOWN, .width = probe->trial->sizes[1], .hidden = probe->trial->sizes[2]});
}
