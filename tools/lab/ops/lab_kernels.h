// The kernels that only the lab needs, on either device, and the memory that they work on.
#pragma once

#include "tools/lab/ops/lab_device.h"

#define LAB_NORM_EPSILON 1e-5F

// Unless it says otherwise, each maps in [rows, width] to out [rows, width].
typedef enum {
  LAB_ADD,         // in + other
  LAB_SUM,         // to one f32; `out` has room for LAB_SUM_PARTS
  LAB_NORM,        // LayerNorm, with gain and bias [width]
  LAB_GELU,        // in its tanh form
  LAB_NORM_GELU,   // those two as one
  LAB_CONVOLVE,    // a row is an image, and takes its channel's filter; zeros surround it
  LAB_BATCH_NORM,  // in * gain + bias, which are [channels] and hold the running mean and variance too
  LAB_RELU,
  LAB_CONVOLVE_NORM_RELU,  // those three as one
  LAB_TRANSPOSE,           // from in [width, rows]
} LabKernel;

enum { LAB_SUM_PARTS = 1024 };

// Arrays have fewer than 2^31 values, and come from LabKernels.allocate.
typedef struct {
  LabKernel kernel;
  DType type;  // of out, in and other
  void *out;
  const void *in, *other;
  int rows, width;
  const float *gain, *bias;
  const float *filters;  // [channels, filter_size, filter_size], an odd size
  int channels, image_width, filter_size;
} LabCall;

typedef enum { BIAS_NONE, BIAS_FUSED, BIAS_SEPARATE } BiasForm;

// Row-major: out [m, n] = alpha * A [m, k] x B [k, n] + beta * C + bias. The engine's own layout is "nt".
typedef struct {
  bool transpose_a, transpose_b;  // stored as [k, m], and as [n, k]
  float alpha, beta;
  BiasForm bias;
} GemmForm;

typedef enum { LAB_GEMM_NAIVE, LAB_GEMM_TILED, LAB_GEMM_TENSOR_CORE, LAB_GEMM_CUBLASLT } LabGemmKernel;

enum { GEMM_B_PADDING = 32 };

typedef struct {
  LabGemmKernel kernel;
  DType type;  // of out, a, b and c
  int m, n, k;
  GemmForm form;
  void *out;
  const void *a, *b, *c;  // B has room for an n rounded up to GEMM_B_PADDING; C is NULL if beta is 0
  const float *bias;      // [n], on the host
} Gemm;

// The CPU's take f32 alone. A GPU's only queue their work.
typedef struct LabKernels LabKernels;
struct LabKernels {
  void *stream;
  uint64_t launches;     // as for a Runner
  size_t scratch_bytes;  // that plan_gemm took

  // Full of NaN, and released on closing.
  void *(*allocate)(LabKernels *kernels, size_t bytes, Error *error);
  // To or from the host, after all queued work, whose failure it reports.
  bool (*copy)(LabKernels *kernels, void *to, const void *from, size_t bytes, Error *error);
  void (*launch)(LabKernels *kernels, const LabCall *call);
  // Does, once, all that is not part of a GEMM's time. Returns the name of its kernel, or NULL.
  const char *(*plan_gemm)(LabKernels *kernels, const Gemm *gemm, Error *error);
  void (*run_gemm)(LabKernels *kernels);
  void (*close)(LabKernels *kernels);
};

// The planned GEMM, as something to time.
Work gemm_work(LabKernels *kernels);

LabKernels *lab_cpu_kernels(const Lab *lab, Error *error);
// `overlap` is as in RunnerConfig. A build without nvcc has this function and the next too.
LabKernels *lab_cuda_kernels(Backend *backend, bool overlap, Error *error);

// Fills seconds [options->samples] with the time of one call, and says how many calls made a sample.
bool lab_cuda_sample(double *seconds, int *calls, Backend *backend, Work work, const TimingOptions *options,
                     Error *error);
