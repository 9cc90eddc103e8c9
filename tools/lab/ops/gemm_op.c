// The general GEMM: its operands in each layout, and its reference.
#include "tools/lab/ops/probe.h"

// values [rows, columns] on the device, transposed if asked, with room for `padded_rows`.
static const void *upload_matrix(Probe *probe, const float *values, size_t rows, size_t columns,
                                 bool transposed, size_t padded_rows) {
  float *stored = must_allocate(padded_rows * columns, sizeof *stored);
  for (size_t first = 0; first < columns; first += 16) {
    for (size_t i = 0; i < rows; i++) {
      for (size_t j = first; j < first + 16 && j < columns; j++)
        stored[transposed ? j * rows + i : i * columns + j] = values[i * columns + j];
    }
  }
  const void *memory = probe_upload(probe, stored, padded_rows * columns, probe->out->dtype);
  free(stored);
  return memory;
}

// The oracle gives the bare GEMM. A kernel may round the bias, and the sum before the bias joins it.
static void expect_gemm(Probe *probe, const Gemm *host) {
  Stage stage = probe->fixture.plan.stages[0];
  stage.kind = STAGE_MATMUL;
  stage.output = BUFFER_GEMM;
  stage.epilogue = EPILOGUE_STORE;
  const Plan plan = {probe->fixture.plan.shape, &stage, .count = 1};
  const Expected *expected = probe_consult_oracle(
      probe, &(Primitives){&plan, .buffers[BUFFER_HIDDEN] = host->a}, host->m, (double)host->n * host->k);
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

static void repeat_gemm(void *context, int calls) {
  LabKernels *kernels = context;
  for (int i = 0; i < calls; i++) kernels->run_gemm(kernels);
}

Work gemm_work(LabKernels *kernels) { return (Work){repeat_gemm, kernels, kernels->stream}; }

bool measure_gemm(Probe *probe) {
  const Trial *trial = probe->trial;
  Measurement *out = probe->out;
  const size_t m = trial->sizes[0], n = trial->sizes[1], k = trial->sizes[2];
  // With the most padding that a kernel may add.
  if (!values_fit((double)(m + n + 64) * (double)(k + 64) + 2.0 * (double)m * (double)(n + 64),
                  probe->error) ||
      !probe_open_kernels(probe))
    return false;
  const DType type = out->dtype;
  const OpCase spec = {.parts = PART_DOWN, .width = (int)n, .hidden = (int)k, .layers = 1};
  fixture_open(&probe->fixture, &spec, type, 1);
  const Stage *stage = &probe->fixture.plan.stages[0];
  Gemm host = {trial->variant,     type, (int)m, (int)n, (int)k, trial->gemm, .b = stage->weight.data,
               .bias = stage->bias};
  host.a = probe_random(probe, m * k, type, sqrtf(3));
  if (host.form.beta != 0) host.c = probe_random(probe, m * n, type, sqrtf(3));

  Gemm gemm = host;
  gemm.a = upload_matrix(probe, host.a, m, k, host.form.transpose_a, m);
  gemm.b = upload_matrix(probe, host.b, n, k, !host.form.transpose_b, round_up(host.n, GEMM_B_PADDING));
  if (host.c) gemm.c = probe_upload(probe, host.c, m * n, type);
  gemm.out = probe_upload(probe, NULL, m * n, type);
  const char *name = probe->failed ? NULL : probe->kernels->plan_gemm(probe->kernels, &gemm, probe->error);
  if (!name) return false;
  (void)snprintf(out->kernel, sizeof out->kernel, "%s", name);
  out->flops = 2.0 * (double)(m * n * k);
  out->bytes = (double)((m * k + n * k + m * n * (host.c ? 2 : 1)) * dtype_bytes(type));
  out->extra_bytes = (double)probe->kernels->scratch_bytes;
  out->memory_bytes += out->extra_bytes;
  expect_gemm(probe, &host);
  return probe_finish(probe, gemm_work(probe->kernels), gemm.out, type);
}
