// What stands in for tiles.cu in a build without nvcc, where no GPU opens.
#include "tools/lab/predict/tiles.h"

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
