// The device's limits, measured when first needed: reading memory, and the fastest large GEMM of a type.
#pragma once

#include "tools/lab/ops/ops.h"

// Start from {0}.
typedef struct {
  double bytes_per_second;
  double flops_per_second[DTYPE_I8][2];  // by type, and by whether weights are INT8
} Roofline;

// Fills bytes_per_second and flops_per_second[type][int8], unless they are known.
bool roofline_measure(Roofline *roofline, const Lab *lab, DType type, bool int8, Error *error);
