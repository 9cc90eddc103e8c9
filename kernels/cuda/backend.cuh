// An open GPU, and memory on it.
#pragma once

#include "kernels/cuda/launch.cuh"

extern "C" {
#include "kernels/cuda/cuda_backend.h"
}

// Allocations that are released together.
struct Allocations {
  struct Entry {
    void *memory;
    bool on_host;
  } * entries;
  size_t count, capacity;

  // Zeroed device memory, or pinned host memory that kernels can write. NULL on failure.
  void *add(size_t bytes, bool on_host, const char *purpose, Error *error);
  void release();
};

struct CudaBackend : Backend {
  int device;
  Gpu gpu;
  Pool *pool;
  size_t free_at_start;
  Allocations allocations;
  char *slab;  // what is left of the weights' one allocation; separate ones would each round up to 2 MB
  size_t slab_bytes;
  char *staging;  // pinned, for weights on their way in
  cudaUUID_t uuid;
  mutable void *nvml_device;  // once NVML has found it
};

int64_t cuda_energy_millijoules(const Backend *backend);

Runner *cuda_open_runner(Backend *backend, const Plan *plan, const RunnerConfig *config, Error *error);
