// What stands in for the lab's GPU code in a build without nvcc, where no GPU ever opens.
#include "kernels/cuda/cuda_backend.h"
#include "tools/lab/cuda/lab_cuda.h"

LabKernels *lab_cuda_kernels(Backend *backend, bool overlap, Error *error) {
  (void)backend, (void)overlap;
  cuda_device_count(error);
  return NULL;
}

// NOLINTBEGIN(readability-non-const-parameter): the header sets the types
bool lab_cuda_sample(double *seconds, int *calls, Backend *backend, Work work, const TimingOptions *options,
                     Error *error) {
  (void)seconds, (void)calls, (void)backend, (void)work, (void)options;
  return cuda_device_count(error) > 0;
}
// NOLINTEND(readability-non-const-parameter)
