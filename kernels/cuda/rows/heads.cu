// heads.cuh as a kernel: for the baseline's passes, and wherever neither the GEMM nor attention can run it.
// One warp a head.
#include "kernels/cuda/rows/heads.cuh"

constexpr int HEAD_WARPS = 4;

template <typename T, bool QUANTIZES>
__global__ void heads_kernel(const __grid_constant__ Attention op, const int heads) {
  pdl_launch_dependents();
  const int head = blockIdx.y * HEAD_WARPS + threadIdx.x / 32;
  if (head < heads) finish_head<T, QUANTIZES, QUANTIZES ? MAX_FLASH_HEAD_SIZE / 64 : 2>(op, blockIdx.x, head);
}

void finish_heads(Stream &stream, const Attention &op) {
  const int heads = op.heads + (op.query ? 2 : 1) * op.cache.kv_heads;  // values stay as they are
  const Grid grid = {dim3(op.step.shape.rows, blocks_of(heads, HEAD_WARPS)), 32 * HEAD_WARPS};
  with_float_type(op.type, [&](auto value) {
    using T = decltype(value);
    launch(stream, op.scales.data ? heads_kernel<T, true> : heads_kernel<T, false>, grid, op, heads);
  });
}
