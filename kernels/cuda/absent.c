// What stands in for the CUDA back end in a build without nvcc.
#include <stddef.h>

#include "kernels/cuda/cuda_backend.h"

int cuda_device_count(Error *error) {
  error_set(error, ERROR_DEVICE,
            "this build has no CUDA back end; install the CUDA toolkit (nvcc) and build again to use a GPU");
  return 0;
}

bool cuda_device_name(char *name, size_t capacity, int device, Error *error) {
  (void)device;
  if (capacity > 0) name[0] = '\0';
  return cuda_device_count(error) > 0;
}

Backend *cuda_backend_open(const CudaConfig *config, Pool *pool, Error *error) {
  (void)config;
  (void)pool;
  cuda_device_count(error);
  return NULL;
}
