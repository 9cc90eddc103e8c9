// The table of ops, and checking and timing one variant of one op at one size.
#pragma once

#include "tools/lab/ops/lab_kernels.h"

enum { MAX_SIZES = 5, MAX_VARIANTS = 4 };

typedef struct Op Op;

typedef struct {
  const Op *op;
  int variant;           // an index into op->variants
  int sizes[MAX_SIZES];  // in the order of op->dimensions, each at least 1
  DType dtype;
  bool int8;             // weights, in the ops that take them so
  bool overlap;          // as in RunnerConfig
  GemmForm gemm;         // for that op alone
  TimingOptions timing;  // with no samples it is only checked
} Trial;

typedef struct {
  char kernel[128];
  DType dtype;          // the lab's own CPU kernels are f32, whatever was asked
  double flops, bytes;  // of the problem: each input is read once, and the output written once
  double memory_bytes;  // all that the variant holds
  double extra_bytes;   // of that, what is neither input nor output
  int launches;
  size_t checked;   // values compared with the reference
  double error;     // the largest among them
  double worst;     // the largest, as a share of its tolerance
  char wrong[160];  // the first value that was off, or "". What is wrong is not timed
  Timing timing;    // all 0 unless timed
  float *output;    // all of it, for the caller to free
  size_t output_count;
} Measurement;

typedef struct Probe Probe;
typedef bool OpMeasure(Probe *probe);

struct Op {
  const char *name;
  const char *dimensions[MAX_SIZES + 1];   // ends with NULL, like `variants`
  const char *small_sizes;                 // such as "64x768,512x768"
  const char *variants[MAX_VARIANTS + 1];  // the plainest first
  OpMeasure *measure;
  int standard;       // the variant whose whole output the others are compared with
  unsigned gpu_only;  // a bit for each such variant
  bool takes_int8;
};

// By 2 * transpose_a + transpose_b, and by BiasForm. Both end with NULL.
extern const char *const layout_names[], *const bias_names[];

// Leaves *type alone unless the name is "f32", "f16" or "bf16".
bool type_parse(DType *type, const char *name);

// NULL past the last, or for an unknown name.
const Op *op_at(size_t index);
const Op *op_named(const char *name);
int op_variant(const Op *op, const char *name);  // or -1

// Fails if the trial cannot run, with ERROR_USAGE if no variant could at that size. A wrong result is no
// failure: see `wrong`. Inputs are random, and the same for every variant.
bool op_measure(Measurement *out, const Lab *lab, const Trial *trial, Error *error);

// The device's limits: reading memory, and the fastest large GEMM of a type. Start from {0}.
typedef struct {
  double bytes_per_second;
  double flops_per_second[DTYPE_I8][2];  // by type, and by whether weights are INT8
} Roofline;

// Fills bytes_per_second and flops_per_second[type][int8], unless they are known.
bool roofline_measure(Roofline *roofline, const Lab *lab, DType type, bool int8, Error *error);
