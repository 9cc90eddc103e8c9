#include "kernels/cuda/tuning/shapes.cuh"
#include "tools/lab/cuda/lab.cuh"

extern "C" {
#include "tools/lab/predict/tiles.h"
}

// The lab's GEMM pads k and the output for the Tensor Cores, so they take any 16-bit sizes.
static int list_choices(GemmLaunch *out, const Gpu &gpu, DType type, int m, int n, int k) {
  GemmProblem problem = {};
  problem.type = problem.format.type = type;
  problem.m = m;
  problem.n = n;
  problem.k = round_up(k, TILE_K);
  problem.aligned = true;
  return gemm_candidates(gpu, GEMM_AUTO, problem, out);
}

extern "C" void tiles_describe_gpu(Calibration *calibration, const Backend *backend) {
  const auto *owner = static_cast<const CudaBackend *>(backend);
  int l2_bytes = 0;
  cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, owner->device);
  calibration->l2_bytes = l2_bytes;
  calibration->multiprocessors = owner->gpu.multiprocessors;
}

extern "C" int tiles_list(LaunchShape out[MAX_TILES], const Backend *backend, const GemmSpec *gemm) {
  static_assert(MAX_CANDIDATES <= MAX_TILES);
  GemmLaunch choices[MAX_CANDIDATES];
  const int count = list_choices(choices, static_cast<const CudaBackend *>(backend)->gpu, gemm->type, gemm->m,
                                 gemm->n, gemm->k);
  for (int i = 0; i < count; i++) out[i] = launch_shape_of(choices[i]);
  return count;
}

extern "C" bool tiles_plan(LabKernels *kernels, Gemm gemm, const LaunchShape *tile, Error *error) {
  CudaKernels &self = *static_cast<CudaKernels *>(kernels);
  GemmLaunch choices[MAX_CANDIDATES];
  const int count = list_choices(choices, self.stream.gpu, gemm.type, gemm.m, gemm.n, gemm.k);
  for (int i = 0; i < count; i++) {
    const LaunchShape shape = launch_shape_of(choices[i]);
    if (!launch_shapes_equal(&shape, tile)) continue;
    gemm.kernel = on_tensor_cores(tile) ? LAB_GEMM_TENSOR_CORE : LAB_GEMM_TILED;
    if (!kernels->plan_gemm(kernels, &gemm, error)) return false;
    self.plan.choice = choices[i];
    return true;
  }
  return FAIL(error, ERROR_USAGE,
              "this GPU cannot run %s at these sizes; run predict --calibrate to list its own tiles",
              launch_shape_text(tile).text);
}
