// LabKernels on the CPU: plain loops on the pool's threads, and the engine's GEMM through a runner.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "tools/lab/ops/lab_kernels.h"

enum { MAX_ARRAYS = 12, TASK_VALUES = 1 << 14, LANES = 16, TRANSPOSE_TILE = 32 };

typedef struct {
  LabKernels base;
  const Lab *lab;
  void *arrays[MAX_ARRAYS];
  int array_count;
  Gemm gemm;
  float *transposed;  // A as [m, k], where it is stored otherwise
  Plan plan;
  Runner *runner;
  int32_t *zeros;  // the step's tokens and pages, which a GEMM never reads
  Error failure;
} LabCpu;

static void *allocate_array(LabKernels *kernels, size_t bytes, Error *error) {
  LabCpu *cpu = (LabCpu *)kernels;
  if (cpu->array_count == MAX_ARRAYS) {
    error_set(error, ERROR_USAGE, "an op has over %d arrays", MAX_ARRAYS);
    return NULL;
  }
  void *memory = cpu->arrays[cpu->array_count++] = allocate_aligned(bytes, 1, error);
  return memory ? memset(memory, 0xFF, bytes) : NULL;
}

static bool copy(LabKernels *kernels, void *to, const void *from, size_t bytes, Error *error) {
  *error = ((LabCpu *)kernels)->failure;
  memcpy(to, from, bytes);
  return error->kind == ERROR_NONE;
}

// The sum of x - centre, or of its square, in lanes that the compiler makes vectors of.
static inline float sum_of(const float *x, int count, float centre, bool squared) {
  float lanes[LANES] = {0}, sum = 0;
  int i = 0;
  for (; i <= count - LANES; i += LANES)
    for (int j = 0; j < LANES; j++) lanes[j] += (x[i + j] - centre) * (squared ? x[i + j] - centre : 1);
  for (; i < count; i++) sum += (x[i] - centre) * (squared ? x[i] - centre : 1);
  for (int j = 0; j < LANES; j++) sum += lanes[j];
  return sum;
}

static void normalize(float *out, const float *in, const LabCall *call) {
  const float mean = sum_of(in, call->width, 0, false) / (float)call->width;
  const float factor = 1 / sqrtf(sum_of(in, call->width, mean, true) / (float)call->width + LAB_NORM_EPSILON);
  for (int i = 0; i < call->width; i++) out[i] = (in[i] - mean) * factor * call->gain[i] + call->bias[i];
}

// 2 to the power x, as a whole power times Taylor's series. Loops with it become vectors, unlike with exp2f.
static inline float power_of_two(float x) {
  x = fabsf(x) < 120 ? x : copysignf(120, x);
  const float whole = x + 0x1.8p23F - 0x1.8p23F, y = (x - whole) * 0.69314718F;
  const int32_t bits = ((int32_t)whole + 127) << 23;
  float power = 0, series = 1;
  memcpy(&power, &bits, sizeof power);
  for (int term = 7; term > 0; term--) series = 1 + series * y * (1 / (float)term);
  return power * series;
}

static void gelu(float *out, const float *in, int count) {
  for (int i = 0; i < count; i++)
    out[i] = in[i] / (1 + power_of_two(-2.3022082F * in[i] * (1 + 0.044715F * in[i] * in[i])));
}

static void convolve(float *out, const float *in, const float *filter, const LabCall *call) {
  const int width = call->image_width, height = call->width / width, reach = call->filter_size / 2;
  memset(out, 0, call->width * sizeof *out);
  for (int y = 0; y < height; y++, out += width) {
    for (int i = max_int(-reach, -y); i <= min_int(reach, height - 1 - y); i++) {
      const float *line = in + (size_t)(y + i) * width;
      for (int j = -reach; j <= reach; j++) {
        const float weight = filter[(i + reach) * call->filter_size + j + reach];
        for (int x = max_int(0, -j); x < min_int(width, width - j); x++) out[x] += weight * line[x + j];
      }
    }
  }
}

// As one kernel, the steps after the first find their row in the cache.
static void run_row(const LabCall *call, int row) {
  const LabKernel kernel = call->kernel;
  const int width = call->width, channel = call->channels ? row % call->channels : 0;
  const bool all_three = kernel == LAB_CONVOLVE_NORM_RELU;
  const float *in = (const float *)call->in + (size_t)row * width;
  float *out = (float *)call->out + (size_t)row * width;
  if (kernel == LAB_NORM || kernel == LAB_NORM_GELU) normalize(out, in, call);
  if (kernel == LAB_CONVOLVE || all_three)
    convolve(out, in, call->filters + (size_t)channel * call->filter_size * call->filter_size, call);
  if (kernel == LAB_NORM_GELU || all_three) in = out;
  if (kernel == LAB_GELU || kernel == LAB_NORM_GELU) gelu(out, in, width);
  if (kernel == LAB_BATCH_NORM || all_three) {
    const float gain = call->gain[channel], bias = call->bias[channel];
    for (int i = 0; i < width; i++) out[i] = in[i] * gain + bias;
  }
  if (kernel == LAB_RELU || all_three)
    for (int i = 0; i < width; i++) out[i] = in[i] > 0 ? in[i] : 0;
}

static int rows_in_task(const LabCall *call) {
  return call->kernel == LAB_TRANSPOSE ? TRANSPOSE_TILE : ceil_div(TASK_VALUES, call->width);
}

static void run_rows(void *context, int task, int worker) {
  (void)worker;
  const LabCall *call = context;
  const int first = task * rows_in_task(call), end = first + min_int(rows_in_task(call), call->rows - first);
  if (call->kernel != LAB_TRANSPOSE) {
    for (int row = first; row < end; row++) run_row(call, row);
    return;
  }
  for (size_t column = 0; column < (size_t)call->width; column++)
    for (size_t row = first; row < (size_t)end; row++)
      ((float *)call->out)[row * call->width + column] = ((const float *)call->in)[column * call->rows + row];
}

// Vector add and the sum go by parts of the flat array.
static int part_length(const LabCall *call) {
  return max_int(TASK_VALUES, ceil_div(call->rows * call->width, LAB_SUM_PARTS));
}

static void run_part(void *context, int part, int worker) {
  (void)worker;
  const LabCall *call = context;
  const int first = part * part_length(call);
  const int count = min_int(part_length(call), call->rows * call->width - first);
  const float *in = call->in, *other = call->other;
  float *out = call->out;
  if (call->kernel == LAB_SUM) {
    out[part] = sum_of(in + first, count, 0, false);
  } else {
    for (int i = first; i < first + count; i++) out[i] = in[i] + other[i];
  }
}

static void launch(LabKernels *kernels, const LabCall *call) {
  Pool *pool = ((LabCpu *)kernels)->lab->pool;
  const int parts = ceil_div(call->rows * call->width, part_length(call));
  if (call->kernel == LAB_ADD || call->kernel == LAB_SUM) {
    pool_run(pool, parts, run_part, (void *)call);
  } else {
    pool_run(pool, ceil_div(call->rows, rows_in_task(call)), run_rows, (void *)call);
  }
  if (call->kernel == LAB_SUM) *(float *)call->out = sum_of(call->out, parts, 0, false);
  kernels->launches++;
}

static float b_at(const Gemm *gemm, size_t k, size_t column) {
  return ((const float *)gemm->b)[gemm->form.transpose_b ? column * gemm->k + k : k * gemm->n + column];
}

static void read_b(const void *context, int first, int count, float *out) {
  const Gemm *gemm = context;
  for (int column = first; column < first + count; column++)
    for (int k = 0; k < gemm->k; k++) *out++ = b_at(gemm, k, column);
}

// The engine packs a weight when it loads, so B is packed here.
static const char *plan_gemm(LabKernels *kernels, const Gemm *gemm, Error *error) {
  LabCpu *cpu = (LabCpu *)kernels;
  cpu->gemm = *gemm;
  if (gemm->kernel == LAB_GEMM_NAIVE) return "three loops";
  Backend *backend = cpu->lab->backend;
  const size_t weights_before = backend->weight_bytes;
  const size_t transposed_bytes = gemm->form.transpose_a ? sizeof(float) * gemm->m * gemm->k : 0;
  const MatrixSource source = {"B", gemm->n, gemm->k, read_b, .context = gemm};
  const RunnerConfig config = {.max_rows = gemm->m, .max_sequences = 1, .context = gemm->m, .pages = 1};
  Stage stage = {.kind = STAGE_MATMUL, .input = BUFFER_HIDDEN, .output = BUFFER_GEMM};
  if (!backend->load_matrix(backend, &stage.weight, &source, (WeightFormat){.type = DTYPE_F32}, error))
    return NULL;
  cpu->plan.shape = (PlanShape){1, 1, 1, 1, 1, 1, 1};
  plan_append(&cpu->plan, stage);
  const bool planned = (!cpu->plan.out_of_memory || FAIL(error, ERROR_MEMORY, "out of memory")) &&
                       (cpu->zeros = allocate(gemm->m, sizeof *cpu->zeros, error)) != NULL &&
                       (cpu->transposed = allocate_array(kernels, transposed_bytes, error)) != NULL &&
                       (cpu->runner = backend->open_runner(backend, &cpu->plan, &config, error)) != NULL;
  if (!planned) return NULL;
  kernels->scratch_bytes =
      cpu->runner->scratch_bytes + transposed_bytes + backend->weight_bytes - weights_before;
  return cpu->runner->kernel_name(cpu->runner, 0, gemm->m, 1);
}

static float *out_row(const Gemm *gemm, int row) { return (float *)gemm->out + (size_t)row * gemm->n; }

static void add_bias(void *context, int row, int worker) {
  (void)worker;
  const Gemm *gemm = context;
  float *out = out_row(gemm, row);
  for (int i = 0; i < gemm->n; i++) out[i] += gemm->bias[i];
}

static void epilogue_row(void *context, int row, int worker) {
  const Gemm *gemm = context;
  const float *c = gemm->c ? (const float *)gemm->c + (size_t)row * gemm->n : NULL;
  float *out = out_row(gemm, row);
  for (int i = 0; i < gemm->n; i++) out[i] = gemm->form.alpha * out[i] + (c ? gemm->form.beta * c[i] : 0);
  if (gemm->form.bias == BIAS_FUSED) add_bias(context, row, worker);
}

static void gemm_row(void *context, int row, int worker) {
  const Gemm *gemm = context;
  const size_t step = gemm->form.transpose_a ? gemm->m : 1;
  const float *a = (const float *)gemm->a + (size_t)row * (gemm->form.transpose_a ? 1 : gemm->k);
  for (int column = 0; column < gemm->n; column++) {
    float sum = 0;
    for (int k = 0; k < gemm->k; k++) sum += a[k * step] * b_at(gemm, k, column);
    out_row(gemm, row)[column] = sum;
  }
  epilogue_row(context, row, worker);
}

static bool gemm_as_the_engine(LabCpu *cpu, Error *error) {
  const Gemm *gemm = &cpu->gemm;
  Runner *runner = cpu->runner;
  const float *a = gemm->form.transpose_a ? cpu->transposed : gemm->a;
  if (gemm->form.transpose_a) {
    launch(&cpu->base, &(LabCall){LAB_TRANSPOSE, .out = cpu->transposed, .in = gemm->a, .rows = gemm->m,
                                  .width = gemm->k});
  }
  const BatchSequence sequence = {.rows = gemm->m, .pages = cpu->zeros};
  const Batch batch = {1, gemm->m, .sequences = &sequence, .tokens = cpu->zeros};
  const uint64_t before = runner->launches;
  const bool ran = runner->write_buffer(runner, BUFFER_HIDDEN, a, (size_t)gemm->m * gemm->k, error) &&
                   run_step(runner, &batch, error) &&
                   runner->read_buffer(runner, BUFFER_GEMM, gemm->out, (size_t)gemm->m * gemm->n, error);
  cpu->base.launches += runner->launches - before;
  return ran;
}

static void pass_over_rows(LabCpu *cpu, PoolTask *task) {
  pool_run(cpu->lab->pool, cpu->gemm.m, task, &cpu->gemm);
  cpu->base.launches++;
}

static void run_gemm(LabKernels *kernels) {
  LabCpu *cpu = (LabCpu *)kernels;
  const GemmForm *form = &cpu->gemm.form;
  if (!cpu->runner) {
    pass_over_rows(cpu, gemm_row);
  } else if (gemm_as_the_engine(cpu, &cpu->failure) &&
             (form->alpha != 1 || form->beta != 0 || form->bias == BIAS_FUSED)) {
    pass_over_rows(cpu, epilogue_row);
  }
  if (form->bias == BIAS_SEPARATE) pass_over_rows(cpu, add_bias);
}

static void close_kernels(LabKernels *kernels) {
  LabCpu *cpu = (LabCpu *)kernels;
  if (cpu->runner) cpu->runner->close(cpu->runner);
  plan_free(&cpu->plan);
  for (int i = 0; i < cpu->array_count; i++) free(cpu->arrays[i]);
  free(cpu->zeros);
  free(cpu);
}

LabKernels *lab_cpu_kernels(const Lab *lab, Error *error) {
  LabCpu *cpu = allocate(1, sizeof *cpu, error);
  if (!cpu) return NULL;
  cpu->lab = lab;
  cpu->base = (LabKernels){NULL, 0, 0, allocate_array, copy, launch, plan_gemm, run_gemm, close_kernels};
  return &cpu->base;
}
