// Measures the device's limits, when they are first needed.
#include "tools/lab/ops/ops.h"

#include <math.h>
#include <stdlib.h>

// Raises *best to the trial's rate. A kernel that this device lacks is no failure.
static bool try_gemm(double *best, const Lab *lab, Trial trial, const char *variant, Error *error) {
  Measurement result;
  trial.variant = op_variant(trial.op, variant);
  trial.overlap = true;
  trial.timing = (TimingOptions){.samples = 7, .sample_seconds = 2e-3};
  if (!op_measure(&result, lab, &trial, error)) return error->kind == ERROR_UNSUPPORTED;
  free(result.output);
  if (*result.wrong) return FAIL(error, ERROR_NUMERIC, "the %s product is wrong: %s", variant, result.wrong);
  *best = fmax(*best, result.flops / result.timing.least);
  return true;
}

static bool measure_peak(double *best, const Lab *lab, DType type, bool int8, Error *error) {
  if (!lab->backend->is_gpu) {
    const Trial trial = {op_named("gemm-add"), .sizes = {512, 1024, 1024}, .dtype = type, .int8 = int8};
    return try_gemm(best, lab, trial, "fused", error);
  }
  const Trial trial = {op_named("gemm"), .sizes = {4096, 4096, 4096}, .dtype = type,
                       .gemm = {.transpose_b = true, .alpha = 1}};
  return try_gemm(best, lab, trial, "tensor-core", error) &&
         (*best > 0 || try_gemm(best, lab, trial, "tiled", error)) &&
         try_gemm(best, lab, trial, "cublaslt", error);
}

bool roofline_measure(Roofline *roofline, const Lab *lab, DType type, bool int8, Error *error) {
  Backend *backend = lab->backend;
  double *flops = &roofline->flops_per_second[type][int8];
  const bool measured = (roofline->bytes_per_second > 0 ||
                         backend->measure_bandwidth(backend, &roofline->bytes_per_second, error)) &&
                        (*flops > 0 || measure_peak(flops, lab, type, int8, error));
  if (!measured) error_prefix(error, "measuring the roofline");
  return measured;
}
