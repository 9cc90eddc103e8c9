// One trial on its way: random inputs, what some rows of the output must be, and the verdict on them.
#pragma once

#include <stdlib.h>

#include "engine/base/memory.h"
#include "tools/lab/harness/cases.h"
#include "tools/lab/ops/ops.h"

// A sample of the rows of an output [rows, width], as the reference gives them.
typedef struct {
  int rows, width, count;
  int *sampled;    // [count], rising; the first and last row are among them
  double *wanted;  // [count, width]; NaN where a value is unspecified
  double *noise;   // as in oracle.h
} Expected;

enum {
  MAX_HELD_ARRAYS = 24,
  UNUSED_SIZE = 8,         // for a size of an OpCase that its op never meets
  NORM_OR_GELU_FLOPS = 8,  // a value, by convention
};

struct Probe {
  const Lab *lab;
  const Trial *trial;
  Measurement *out;
  Error *error;
  Expected expected;
  Fixture fixture;
  LabKernels *kernels;
  bool failed;  // an upload did, and `error` says why
  void *held[MAX_HELD_ARRAYS];
  int held_count;
};

void probe_close(Probe *probe);

// Comes before any allocation. Refuses a problem whose inputs and output have too many `values` together.
bool values_fit(double values, Error *error);
double host_memory_bytes(void);

// Host arrays that last as long as the probe: zeroed, or uniform within +-radius and rounded to `type`.
void *probe_array(Probe *probe, size_t count, size_t item_bytes);
float *probe_random(Probe *probe, size_t count, DType type, float radius);

// Chooses as many rows as the reference can do quickly, at `row_cost` multiply-adds each.
Expected *probe_sample(Probe *probe, int rows, int width, double row_cost);

// Primitives, and what they start from.
typedef struct {
  const Plan *plan;
  const float *buffers[BUFFER_COUNT];  // all rows, or NULL
  const Batch *batch;                  // with `pages` and `config`, for attention; else NULL
  const float *pages;
  RunnerConfig config;
} Primitives;

// Samples the last primitive's output with the op tests' oracle, which also gives the tolerances.
Expected *probe_consult_oracle(Probe *probe, const Primitives *problem, int rows, double row_cost);

// The noise of rounding a value of this size.
double rounding_noise(DType type, double value);

// Gives out->output, all NaN.
float *probe_output(Probe *probe);
// Compares out->output with the sample, and looks at every value for NaN unless some are unspecified. Returns
// whether to time the kernel.
bool probe_judge(Probe *probe);

// For the lab's own kernels. Opening settles out->dtype.
bool probe_open_kernels(Probe *probe);
// `count` values on the device, which count as memory: these, or NaN. After a failure it gives NULL.
void *probe_upload(Probe *probe, const float *values, size_t count, DType type);
// Runs `work` once, judges the `output` that it leaves on the device, and times it.
bool probe_finish(Probe *probe, Work work, const void *output, DType type);

// The rows of the table.
OpMeasure measure_attention, measure_decode_attention, measure_softmax, measure_norm, measure_gelu,
    measure_norm_gemm_gelu, measure_gemm_add, measure_gemm, measure_norm_gelu, measure_sum, measure_add,
    measure_convolution;
