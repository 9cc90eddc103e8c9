// The ops that the engine has. Each is a case of the op tests at the user's size, and runs through the seam.
#include <string.h>

#include "tools/lab/ops/probe.h"

enum { MOST_ROWS = 1 << 24, PROJECTION_DEPTH = 64 };

typedef struct {
  OpCase spec;
  int sequences, rows_each, length;  // a sequence's rows are the last of its `length` tokens
  double row_flops;                  // on average
  bool as_primitives;
  GemmChoice gemm;
  bool preceded;  // by a projection, whose epilogue prepares the norm as it does in a model
} StageOp;

static Batch make_batch(Job *job, const StageOp *op) {
  const int pages_each = ceil_div(op->length, PAGE_TOKENS), rows = op->sequences * op->rows_each;
  BatchSequence *sequences = job_array(job, op->sequences, sizeof *sequences);
  int32_t *pages = job_array(job, (size_t)op->sequences * pages_each, sizeof *pages);
  for (int i = 0; i < op->sequences * pages_each; i++) pages[i] = i;
  for (int i = 0; i < op->sequences; i++) {
    sequences[i] = (BatchSequence){i, op->length - op->rows_each, op->rows_each,
                                   .pages = pages + (size_t)i * pages_each};
  }
  return (Batch){op->sequences, rows, .sequences = sequences,
                 .tokens = job_array(job, rows, sizeof(int32_t))};
}

static DType buffer_type(const Job *job, Buffer buffer) {
  const bool is_f32 = buffer == BUFFER_RESIDUAL || buffer == BUFFER_GEMM || buffer == BUFFER_SCORES;
  return is_f32 || !job->lab->backend->is_gpu ? DTYPE_F32 : job->trial->dtype;
}

static size_t buffer_values(const Primitives *problem, Buffer buffer) {
  return problem->config.max_rows * plan_row_elements(problem->plan, buffer, problem->config.context);
}

static double buffer_bytes(const Job *job, const Primitives *problem, Buffer buffer) {
  return (double)(buffer_values(problem, buffer) * dtype_bytes(buffer_type(job, buffer)));
}

static Buffer output_of(const Plan *plan) { return plan->stages[plan->count - 1].output; }

// Also counts their bytes, with those of the output.
static void make_inputs(Job *job, Primitives *problem, const StageOp *op) {
  const Plan *plan = problem->plan;
  const Buffer input = plan->stages[0].input, output = output_of(plan);
  Measurement *out = job->out;
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const bool read = buffer == input || (buffer == output && buffer == BUFFER_RESIDUAL);
    if (read)
      problem->buffers[buffer] = job_random(job, buffer_values(problem, buffer), buffer_type(job, buffer), 3);
    const double bytes = read || buffer == output ? buffer_bytes(job, problem, buffer) : 0;
    out->extra_bytes -= bytes;
    out->bytes += bytes * (read + (buffer == output));
  }
  if (output == BUFFER_SCORES) out->bytes *= (op->length + 1) / (2.0 * op->length);  // the causal half
  if (input != BUFFER_QUERY) return;
  const size_t cached = problem->config.pages * reference_page_elements(&plan->shape);
  problem->pages = job_random(job, cached, job->trial->dtype, 2);
  out->memory_bytes = (double)(cached * dtype_bytes(job->trial->dtype));
  out->bytes += out->memory_bytes * op->length / round_up(op->length, PAGE_TOKENS);
}

static bool load_inputs(Job *job, Runner *runner, const Primitives *problem, const float *poison) {
  const Buffer output = output_of(problem->plan);
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const float *values = problem->buffers[buffer] || buffer != output ? problem->buffers[buffer] : poison;
    if (values && !runner->write_buffer(runner, buffer, values, buffer_values(problem, buffer), job->error))
      return false;
  }
  const size_t elements = reference_page_elements(&problem->plan->shape);
  for (int page = 0; problem->pages && page < problem->config.pages; page++)
    if (!runner->write_page(runner, 0, page, problem->pages + page * elements, job->error)) return false;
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
  memset(out, 0, sizeof *out * count * PROJECTION_DEPTH);
}

// Its weights are zeros, so the residual stays the op's input.
static bool put_projection_first(Plan *plan, Job *job) {
  Backend *backend = job->lab->backend;
  const MatrixSource zeros = {"zeros", plan->shape.width, PROJECTION_DEPTH, read_zeros, NULL};
  const Stage stage = plan->stages[0];
  Matrix weight;
  if (!backend->load_matrix(backend, &weight, &zeros, stage.weight.format, job->error)) return false;
  plan->count = 0;
  plan->shape.head_size = PROJECTION_DEPTH;
  plan_add(plan, 0, BUFFER_ATTENDED, weight, NULL);
  plan_append(plan, stage);
  return !plan->out_of_memory || FAIL(job->error, ERROR_MEMORY, "out of memory");
}

// Alone, the projection prepares no norm, so that cost stays in the op's time.
static bool subtract_projection(Job *job, Plan plan, const RunnerConfig *config, const Batch *batch) {
  Backend *backend = job->lab->backend;
  Timing *timing = &job->out->timing, alone;
  plan.count = 1;
  Runner *runner = backend->open_runner(backend, &plan, config, job->error);
  const bool timed = runner && time_step(&alone, job->lab, runner, batch, &job->trial->timing, job->error);
  if (runner) runner->close(runner);
  if (!timed) return false;
  *timing = (Timing){timing->median - alone.median, timing->least - alone.most, timing->most - alone.least,
                     timing->calls};
  return timing->median > 0 ||
         FAIL(job->error, ERROR_UNSUPPORTED, "it is too short to tell from the kernel before it");
}

static bool check_and_time(Job *job, Runner *runner, const Plan *plan, Primitives *problem,
                           const StageOp *op) {
  Measurement *out = job->out;
  Error *error = job->error;
  const Batch batch = make_batch(job, op);
  if (!job->lab->backend->is_gpu && (double)runner->scratch_bytes > host_memory_bytes() / 2) {
    return FAIL(error, ERROR_MEMORY, "it needs %.1f GB, which is over half of the host's memory",
                (double)runner->scratch_bytes / 1e9);
  }
  make_inputs(job, problem, op);
  problem->batch = op->spec.parts == PART_ATTENTION ? &batch : NULL;
  job_consult_oracle(job, problem, batch.row_count, op->row_flops);
  float *output = job_output(job);
  if (!load_inputs(job, runner, problem, output) || !runner->submit(runner, &batch, error) ||
      !runner->collect(runner, NULL, NULL, error) ||
      !runner->read_buffer(runner, output_of(problem->plan), output, out->output_count, error))
    return false;
  out->launches = (int)runner->launches - op->preceded;
  out->flops = op->row_flops * batch.row_count;
  if (!job_judge(job)) return true;
  return time_step(&out->timing, job->lab, runner, &batch, &job->trial->timing, error) &&
         (!op->preceded || subtract_projection(job, *plan, &problem->config, &batch));
}

static bool measure_stages(Job *job, StageOp *op, double values) {
  const Trial *trial = job->trial;
  Backend *backend = job->lab->backend;
  if ((double)op->sequences * op->length > MOST_ROWS)
    return FAIL(job->error, ERROR_USAGE, "a step of the engine takes at most %d tokens here", MOST_ROWS);
  if (!values_fit(values, job->error)) return false;
  op->spec.layers = 1;
  fixture_open(&job->fixture, &op->spec, trial->int8 && trial->op->takes_int8 ? DTYPE_I8 : trial->dtype, 1);
  const RunnerConfig config = {.dtype = trial->dtype,
                               .kv_type = trial->dtype,
                               .max_rows = op->sequences * op->rows_each,
                               .max_sequences = op->sequences,
                               .context = op->length,
                               .pages = op->sequences * ceil_div(op->length, PAGE_TOKENS),
                               .gemm = op->gemm,
                               .overlap = trial->overlap};
  Plan primitives, loaded, plan = {0};
  fixture_expand(&primitives, &op->spec, &job->fixture.plan, true, true);
  Primitives problem = {.plan = &primitives, .config = config};
  Runner *runner = NULL;
  if (fixture_upload(&loaded, &job->fixture, backend, job->error)) {
    fixture_expand(&plan, &op->spec, &loaded, op->as_primitives, op->as_primitives);
    if (!op->preceded || put_projection_first(&plan, job))
      runner = backend->open_runner(backend, &plan, &config, job->error);
    const bool lacks_cublas = !runner && op->gemm == GEMM_CUBLAS && job->error->kind == ERROR_DEVICE;
    if (lacks_cublas) job->error->kind = ERROR_UNSUPPORTED;
  }
  const bool measured = runner && check_and_time(job, runner, &plan, &problem, op);
  if (measured) describe(job->out, runner, &plan, op->preceded, &config);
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

static bool attend(Job *job, int rows_each) {
  const int *sizes = job->trial->sizes;
  const Backend *backend = job->lab->backend;
  const double width = (double)sizes[2] * sizes[3];
  StageOp op = attention_op(sizes, sizes[3], rows_each);
  op.row_flops = 4 * width * (op.length - (rows_each - 1) / 2.0);
  op.as_primitives = job->trial->variant == 0;
  if (!op.as_primitives && !backend->fuses_attention(backend, sizes[3]))
    return FAIL(job->error, ERROR_UNSUPPORTED, "flash attention takes no heads of size %d here", sizes[3]);
  return measure_stages(job, &op, 2 * width * op.sequences * ((double)rows_each + op.length + PAGE_TOKENS));
}

bool measure_attention(Job *job) { return attend(job, job->trial->sizes[1]); }
bool measure_decode_attention(Job *job) { return attend(job, 1); }

bool measure_softmax(Job *job) {
  const int *sizes = job->trial->sizes;
  const double width = (double)sizes[2] * sizes[1];
  StageOp op = attention_op(sizes, UNUSED_SIZE, sizes[1]);
  op.spec.alone = STAGE_SOFTMAX;
  op.row_flops = 5 * (width + sizes[2]) / 2;
  return measure_stages(job, &op, width * op.sequences * op.length);
}

static bool map_rows(Job *job, OpCase spec) {
  const int rows = job->trial->sizes[0], width = job->trial->sizes[1];
  StageOp op = {spec, 1, rows, rows, NORM_OR_GELU_FLOPS * (double)width, .as_primitives = true};
  return measure_stages(job, &op, (2.0 * rows + UNUSED_SIZE) * width);
}

bool measure_norm(Job *job) {
  return map_rows(
      job,
      (OpCase){.parts = PART_UP, .width = job->trial->sizes[1], .hidden = UNUSED_SIZE, .alone = STAGE_NORM});
}

bool measure_gelu(Job *job) {
  static const Activation forms[] = {ACTIVATION_GELU_ERF, ACTIVATION_GELU_TANH, ACTIVATION_GELU_SIGMOID};
  return map_rows(job, (OpCase){.parts = PART_UP,
                                .width = UNUSED_SIZE,
                                .hidden = job->trial->sizes[1],
                                .alone = STAGE_ACTIVATION,
                                .activation = forms[job->trial->variant]});
}

static bool multiply(Job *job, OpCase spec) {
  enum { PARTS_WITH_CUBLAS, PARTS, FUSED, IN_A_MODEL };
  const int *sizes = job->trial->sizes, variant = job->trial->variant;
  const double m = sizes[0], n = sizes[1], k = sizes[2];
  StageOp op = {spec,
                1,
                sizes[0],
                sizes[0],
                2 * n * k,
                variant < FUSED,
                variant == PARTS_WITH_CUBLAS ? GEMM_CUBLAS : GEMM_AUTO,
                variant == IN_A_MODEL};
  return measure_stages(job, &op, m * k + n * k + m * n);
}

bool measure_norm_gemm_gelu(Job *job) {
  const int *sizes = job->trial->sizes;
  return multiply(
      job,
      (OpCase){.parts = PART_UP, .width = sizes[2], .hidden = sizes[1], .activation = ACTIVATION_GELU_TANH});
}

bool measure_gemm_add(Job *job) {
  return multiply(
      job, (OpCase){.parts = PART_DOWN, .width = job->trial->sizes[1], .hidden = job->trial->sizes[2]});
}
