// The general product: its operands in each layout, and its reference.
#include "tools/lab/ops/probe.h"

// values [rows, columns] on the device, transposed if asked, with room for `padded_rows`.
static const void *upload_matrix(Job *job, const float *values, size_t rows, size_t columns, bool transposed,
                                 size_t padded_rows) {
  float *stored = must_allocate(padded_rows * columns, sizeof *stored);
  for (size_t first = 0; first < columns; first += 16) {
    for (size_t i = 0; i < rows; i++) {
      for (size_t j = first; j < first + 16 && j < columns; j++)
        stored[transposed ? j * rows + i : i * columns + j] = values[i * columns + j];
    }
  }
  const void *memory = job_upload(job, stored, padded_rows * columns, job->out->dtype);
  free(stored);
  return memory;
}

// The oracle gives the bare product. A kernel may round the bias, and the sum before the bias joins it.
static void expect_gemm(Job *job, const Gemm *host) {
  Stage stage = job->fixture.plan.stages[0];
  stage.kind = STAGE_MATMUL;
  stage.output = BUFFER_GEMM;
  stage.epilogue = EPILOGUE_STORE;
  const Plan plan = {job->fixture.plan.shape, &stage, .count = 1};
  const Expected *expected = job_consult_oracle(job, &(Primitives){&plan, .buffers[BUFFER_HIDDEN] = host->a},
                                                host->m, (double)host->n * host->k);
  const size_t n = host->n;
  const double alpha = host->form.alpha, beta = host->form.beta;
  for (size_t i = 0; i < expected->count * n; i++) {
    const double product = alpha * expected->wanted[i];
    const double added = host->c ? beta * ((const float *)host->c)[expected->sampled[i / n] * n + i % n] : 0;
    const double bias = host->form.bias == BIAS_NONE ? 0 : host->bias[i % n];
    expected->wanted[i] = product + added + bias;
    expected->noise[i] = alpha * alpha * expected->noise[i] +
                         rounding_noise(host->type, fabs(product) + fabs(added) + fabs(bias));
  }
}

static void run_product(void *context, int calls) {
  LabKernels *kernels = context;
  for (int i = 0; i < calls; i++) kernels->multiply(kernels);
}

bool measure_gemm(Job *job) {
  const Trial *trial = job->trial;
  Measurement *out = job->out;
  const size_t m = trial->sizes[0], n = trial->sizes[1], k = trial->sizes[2];
  // With the most padding that a kernel may add.
  if (!values_fit((double)(m + n + 64) * (double)(k + 64) + 2.0 * (double)m * (double)(n + 64), job->error) ||
      !job_open_kernels(job))
    return false;
  const DType type = out->dtype;
  const OpCase spec = {.parts = PART_DOWN, .width = (int)n, .hidden = (int)k, .layers = 1};
  fixture_open(&job->fixture, &spec, type, 1);
  const Stage *stage = &job->fixture.plan.stages[0];
  Gemm host = {trial->variant,     type, (int)m, (int)n, (int)k, trial->gemm, .b = stage->weight.data,
               .bias = stage->bias};
  host.a = job_random(job, m * k, type, sqrtf(3));
  if (host.form.beta != 0) host.c = job_random(job, m * n, type, sqrtf(3));

  Gemm gemm = host;
  gemm.a = upload_matrix(job, host.a, m, k, host.form.transpose_a, m);
  gemm.b = upload_matrix(job, host.b, n, k, !host.form.transpose_b, round_up(host.n, GEMM_B_PADDING));
  if (host.c) gemm.c = job_upload(job, host.c, m * n, type);
  gemm.out = job_upload(job, NULL, m * n, type);
  const char *name = job->failed ? NULL : job->kernels->plan_gemm(job->kernels, &gemm, job->error);
  if (!name) return false;
  (void)snprintf(out->kernel, sizeof out->kernel, "%s", name);
  out->flops = 2.0 * (double)(m * n * k);
  out->bytes = (double)((m * k + n * k + m * n * (host.c ? 2 : 1)) * dtype_bytes(type));
  out->extra_bytes = (double)job->kernels->scratch_bytes;
  out->memory_bytes += out->extra_bytes;
  expect_gemm(job, &host);
  return job_finish(job, (Work){run_product, job->kernels, NULL}, gemm.out, type);
}
