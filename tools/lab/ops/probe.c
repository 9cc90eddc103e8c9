#include "tools/lab/ops/probe.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tools/lab/harness/oracle.h"

enum { LEAST_SAMPLED_ROWS = 8, MOST_SAMPLED_ROWS = 4096, CHUNK_VALUES = 4096 };

static const double MOST_VALUES = 2e9;          // so that kernels may index in 32 bits
static const double HOST_BYTES_A_VALUE = 20;    // its copies, rounded and not, and the reference's
static const double REFERENCE_BUDGET = 0x1p25;  // multiply-adds for each thread

void probe_close(Probe *probe) {
  if (probe->kernels) probe->kernels->close(probe->kernels);
  fixture_close(&probe->fixture);
  for (int i = 0; i < probe->held_count; i++) free(probe->held[i]);
}

double host_memory_bytes(void) {
  struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  (void)getrlimit(RLIMIT_AS, &limit);
  return fmin((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), (double)limit.rlim_cur);
}

bool values_fit(double values, Error *error) {
  if (values > MOST_VALUES) {
    return FAIL(error, ERROR_USAGE, "its arrays hold %.3g values, and the limit is %.3g", values,
                MOST_VALUES);
  }
  return values * HOST_BYTES_A_VALUE <= host_memory_bytes() ||
         FAIL(error, ERROR_USAGE, "checking it takes %.1f GB of the host's memory, which has %.1f GB",
              values * HOST_BYTES_A_VALUE / 1e9, host_memory_bytes() / 1e9);
}

void *probe_array(Probe *probe, size_t count, size_t item_bytes) {
  must(probe->held_count < MAX_HELD_ARRAYS, &(Error){.message = "an op has too many arrays"});
  return probe->held[probe->held_count++] = must_allocate(count, item_bytes);
}

typedef struct {
  float *values;
  size_t count;
  DType type;
  float radius;
  uint64_t seed;
} Filling;

static void fill_chunk(void *context, int chunk, int worker) {
  (void)worker;
  const Filling *filling = context;
  const size_t first = (size_t)chunk * CHUNK_VALUES;
  const size_t count = filling->count - first < CHUNK_VALUES ? filling->count - first : CHUNK_VALUES;
  uint64_t random = sampling_mix(filling->seed + chunk);
  float *values = filling->values + first;
  for (size_t i = 0; i < count; i++) values[i] = filling->radius * random_unit(&random);
  round_to(filling->type, values, count);
}

float *probe_random(Probe *probe, size_t count, DType type, float radius) {
  Filling filling = {probe_array(probe, count, sizeof(float)), count, type, radius, 0};
  filling.seed = (uint64_t)probe->held_count << 32;
  pool_run(probe->lab->pool, ceil_div((int)count, CHUNK_VALUES), fill_chunk, &filling);
  return filling.values;
}

// One row at random from each of `count` equal runs.
Expected *probe_sample(Probe *probe, int rows, int width, double row_cost) {
  const double affordable = REFERENCE_BUDGET * pool_threads(probe->lab->pool) / row_cost;
  const int count = min_int(rows, (int)fmin(fmax(affordable, LEAST_SAMPLED_ROWS), MOST_SAMPLED_ROWS));
  int *sampled = probe_array(probe, count, sizeof *sampled);
  uint64_t random = rows;
  for (int64_t i = 1; i < count; i++) {
    const int first = (int)(i * rows / count), end = (int)((i + 1) * rows / count);
    sampled[i] = end == rows ? rows - 1 : first + random_below(&random, end - first);
  }
  double *values = probe_array(probe, (size_t)count * width, 2 * sizeof *values);
  probe->expected = (Expected){rows, width, count, sampled, values, values + (size_t)count * width};
  return &probe->expected;
}

// Each sampled row of attention becomes a sequence of its own, over the same pages.
static Batch sampled_batch(Probe *probe, const Batch *whole) {
  const Expected *expected = &probe->expected;
  BatchSequence *sequences = probe_array(probe, expected->count, sizeof *sequences);
  sequences[0].rows = expected->count;
  for (int i = 0; whole && i < expected->count; i++) {
    const RowPlace place = reference_place(whole, expected->sampled[i]);
    sequences[i] = (BatchSequence){.position = place.position, .rows = 1, .pages = place.sequence->pages};
  }
  return (Batch){whole ? expected->count : 1, expected->count, .sequences = sequences};
}

static void load_sample(const Oracle *oracle, const Primitives *problem, const Expected *expected) {
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const size_t width = plan_row_elements(problem->plan, buffer, problem->config.context);
    for (size_t i = 0; problem->buffers[buffer] && i < expected->count * width; i++) {
      oracle->values.buffers[buffer][i] =
          problem->buffers[buffer][expected->sampled[i / width] * width + i % width];
    }
  }
  const size_t cached = problem->config.pages * reference_page_elements(&problem->plan->shape);
  for (size_t i = 0; problem->pages && i < cached; i++) oracle->values.pages[i] = problem->pages[i];
}

Expected *probe_consult_oracle(Probe *probe, const Primitives *problem, int rows, double row_cost) {
  const Plan *plan = problem->plan;
  const Buffer output = plan->stages[plan->count - 1].output;
  RunnerConfig config = problem->config;
  const size_t width = plan_row_elements(plan, output, config.context);
  Expected *expected = probe_sample(probe, rows, (int)width, row_cost);
  const Batch batch = sampled_batch(probe, problem->batch);
  config.dtype = config.kv_type = probe->out->dtype;
  config.max_rows = expected->count;
  Oracle oracle = {.spec = probe->fixture.spec, .plan = *plan, .is_gpu = probe->lab->backend->is_gpu};
  must(reference_open(&oracle.values, plan, &config, probe->lab->pool, probe->error), probe->error);
  must(reference_open(&oracle.noise, plan, &config, probe->lab->pool, probe->error), probe->error);
  load_sample(&oracle, problem, expected);
  oracle_run(&oracle, &batch);
  memcpy(expected->wanted, oracle.values.buffers[output], expected->count * width * sizeof(double));
  memcpy(expected->noise, oracle.noise.buffers[output], expected->count * width * sizeof(double));
  for (size_t i = 0; output == BUFFER_SCORES && i < expected->count * width; i++)
    if ((int)(i % config.context) > batch.sequences[i / width].position) expected->wanted[i] = NAN;
  reference_close(&oracle.values);
  reference_close(&oracle.noise);
  return expected;
}

double rounding_noise(DType type, double value) {
  const double unit = type == DTYPE_BF16 ? 0x1p-8 : 0x1p-24;
  const double error = type == DTYPE_F16 ? 0x1p-11 * fabs(value) + 0x1p-25 : unit * value;
  return error * error;
}

float *probe_output(Probe *probe) {
  Measurement *out = probe->out;
  out->output_count = (size_t)probe->expected.rows * probe->expected.width;
  out->output = must_allocate(out->output_count, sizeof(float));
  return memset(out->output, 0xFF, out->output_count * sizeof(float));
}

bool probe_judge(Probe *probe) {
  const Expected *expected = &probe->expected;
  const size_t width = expected->width, count = expected->count * width;
  Measurement *out = probe->out;
  Verdict verdict = {0};
  for (size_t i = 0; i < count; i++) {
    const size_t row = expected->sampled[i / width], column = i % width;
    const double got = out->output[row * width + column], wanted = expected->wanted[i];
    if (isnan(wanted)) continue;
    out->checked++;
    out->error = fmax(out->error, fabs(got - wanted));
    if (is_close(&verdict, got, wanted, tolerance_of(expected->noise[i])) || *out->wrong) continue;
    (void)snprintf(out->wrong, sizeof out->wrong, "row %zu, column %zu is %.9g, not %.9g +- %.2g", row,
                   column, got, wanted, tolerance_of(expected->noise[i]));
  }
  out->worst = verdict.worst;
  for (size_t i = 0; out->checked == count && !*out->wrong && i < out->output_count; i++) {
    if (!isfinite(out->output[i]))
      (void)snprintf(out->wrong, sizeof out->wrong, "row %zu, column %zu is not finite", i / width,
                     i % width);
  }
  return !*out->wrong && probe->trial->timing.samples > 0;
}

bool probe_open_kernels(Probe *probe) {
  Backend *backend = probe->lab->backend;
  if (!backend->is_gpu) probe->out->dtype = DTYPE_F32;
  probe->kernels = backend->is_gpu ? lab_cuda_kernels(backend, probe->trial->overlap, probe->error)
                                   : lab_cpu_kernels(probe->lab, probe->error);
  return probe->kernels != NULL;
}

void *probe_upload(Probe *probe, const float *values, size_t count, DType type) {
  LabKernels *kernels = probe->kernels;
  const size_t bytes = count * dtype_bytes(type);
  void *memory = probe->failed ? NULL : kernels->allocate(kernels, bytes, probe->error);
  probe->failed = !memory;
  probe->out->memory_bytes += (double)bytes;
  if (memory && values) {
    void *rounded = must_allocate(bytes, 1);
    dtype_from_f32(rounded, type, values, count);
    probe->failed = !kernels->copy(kernels, memory, rounded, bytes, probe->error);
    free(rounded);
  }
  return memory;
}

bool probe_finish(Probe *probe, Work work, const void *output, DType type) {
  if (probe->failed) return false;
  LabKernels *kernels = probe->kernels;
  Measurement *out = probe->out;
  work.stream = kernels->stream;
  work.run(work.context, 1);
  out->launches = (int)kernels->launches;
  float *values = probe_output(probe);
  void *stored = probe_array(probe, out->output_count, dtype_bytes(type));
  if (!kernels->copy(kernels, stored, output, out->output_count * dtype_bytes(type), probe->error))
    return false;
  dtype_to_f32(values, stored, type, out->output_count);
  // The second copy reports a launch that failed while it was timed.
  return !probe_judge(probe) ||
         (time_work(&out->timing, probe->lab, work, &probe->trial->timing, probe->error) &&
          kernels->copy(kernels, stored, output, dtype_bytes(type), probe->error));
}
