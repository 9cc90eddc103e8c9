// What stands in for the lab's GPU code in a build without nvcc, where no GPU ever opens.
#include "kernels/cuda/cuda_backend.h"
#include "tools/lab/predict/tiles.h"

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

void tiles_describe_gpu(Calibration *calibration, const Backend *backend) {
  (void)calibration, (void)backend;
}

int tiles_list(LaunchShape out[MAX_TILES], const Backend *backend, const GemmSpec *gemm) {
  (void)out, (void)backend, (void)gemm;
  return 0;
}

bool tiles_plan(LabKernels *kernels, Gemm gemm, const LaunchShape *tile, Error *error) {
  (void)kernels, (void)gemm, (void)tile;
  return FAIL(error, ERROR_DEVICE, "this build has no CUDA back end");
}
