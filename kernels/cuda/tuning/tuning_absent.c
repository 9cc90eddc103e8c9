// What stands in for tuning in a build without nvcc, where no CUDA runner exists.
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/tuning/tuning_backend.h"

size_t cuda_list_shapes(const Runner *runner, TunedOp op, StepSize size, int specialised,
                        LaunchShape out[MAX_LAUNCH_SHAPES]) {
  (void)runner, (void)op, (void)size, (void)specialised, (void)out;
  return 0;
}

bool cuda_use_shapes(Runner *runner, const TunedStep *steps, size_t count, KernelCache *cache, Error *error) {
  (void)runner, (void)steps, (void)count, (void)cache;
  return cuda_device_count(error) > 0;
}

KernelRequest cuda_kernel_request(Runner *runner, TunedOp op, const LaunchShape *shape) {
  (void)runner, (void)op, (void)shape;
  return (KernelRequest){0};
}

bool cuda_winner_row(char *out, size_t capacity, Runner *runner, const TunedStep *step, TunedOp op) {
  (void)runner, (void)step, (void)op;
  if (capacity > 0) out[0] = '\0';
  return false;
}

TuningKey cuda_tuning_key(Runner *runner, const char *version) {
  (void)runner, (void)version;
  return (TuningKey){0};
}
