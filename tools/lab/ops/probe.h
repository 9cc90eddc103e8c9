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

struct Job {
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

void job_close(Job *job);

// Comes before any allocation. Refuses a problem whose inputs and output have too many `values` together.
bool values_fit(double values, Error *error);
double host_memory_bytes(void);

// Host arrays that last as long as the job: zeroed, or uniform within +-radius and rounded to `type`.
void *job_array(Job *job, size_t count, size_t item_bytes);
float *job_random(Job *job, size_t count, DType type, float radius);

// Chooses as many rows as the reference can do quickly, at `row_cost` multiply-adds each.
Expected *job_sample(Job *job, int rows, int width, double row_cost);

// Primitives, and what they start from.
typedef struct {
  const Plan *plan;
  const float *buffers[BUFFER_COUNT];  // all rows, or NULL
  const Batch *batch;                  // with `pages` and `config`, for attention; else NULL
  const float *pages;
  RunnerConfig config;
} Primitives;

// Samples the last primitive's output with the op tests' oracle, which also gives the tolerances.
Expected *job_consult_oracle(Job *job, const Primitives *problem, int rows, double row_cost);

// The noise of rounding a value of this size.
double rounding_noise(DType type, double value);

// Gives out->output, all NaN.
float *job_output(Job *job);
// Compares out->output with the sample, and looks at every value for NaN unless some are unspecified. Returns
// whether to time the kernel.
bool job_judge(Job *job);

// For the lab's own kernels. Opening settles out->dtype.
bool job_open_kernels(Job *job);
// `count` values on the device, which count as memory: these, or NaN. After a failure it gives NULL.
void *job_upload(Job *job, const float *values, size_t count, DType type);
// Runs `work` once, judges the `output` that it leaves on the device, and times it.
bool job_finish(Job *job, Work work, const void *output, DType type);

// The rows of the table.
bool measure_attention(Job *job);
bool measure_decode_attention(Job *job);
bool measure_softmax(Job *job);
bool measure_norm(Job *job);
bool measure_gelu(Job *job);
bool measure_norm_gemm_gelu(Job *job);
bool measure_gemm_add(Job *job);
bool measure_gemm(Job *job);
bool measure_norm_gelu(Job *job);
bool measure_sum(Job *job);
bool measure_add(Job *job);
bool measure_convolution(Job *job);
