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

// Makes its device the calling thread's.
inline CudaBackend *enter(Backend *backend) {
  auto *self = static_cast<CudaBackend *>(backend);
  cudaSetDevice(self->device);
  return self;
}

// Gives it reserve, load_matrix and load_vector.
bool open_weight_loading(CudaBackend *self, Error *error);

int64_t cuda_energy_millijoules(const Backend *backend);

Runner *cuda_open_runner(Backend *backend, const Plan *plan, const RunnerConfig *config, Error *error);
