// The CUDA back end. A build without nvcc has these functions too, and they say so.
#pragma once

#include "engine/base/pool.h"
#include "kernels/backend.h"

typedef struct {
  int device;
  int max_capability;  // such as 75 or 89: use no feature of a later GPU, nor more shared memory. 0: no limit
  bool always_streams;  // take the streaming GEMM wherever it can run, and not only where it is fastest
} CudaConfig;

// The number of GPUs. With none, `error` says what was found and what to do.
int cuda_device_count(Error *error);

// The model name of a GPU, without the cost of opening it.
bool cuda_device_name(char *name, size_t capacity, int device, Error *error);

// `pool` converts weights, and must outlive the back end.
Backend *cuda_backend_open(const CudaConfig *config, Pool *pool, Error *error);
