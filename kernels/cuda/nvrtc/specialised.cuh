// The program that NVRTC compiles: the skinny product, with one stage's sizes and form as constants.
//   FIXED_TYPE, FIXED_WEIGHT    C++ types
//   FIXED_ROWS, FIXED_BLOCK_COLUMNS, FIXED_WARPS and FIXED_CHUNKS
//                               its SkinnyShape
//   FIXED_COLUMNS, FIXED_DEPTH, FIXED_STRIDE, FIXED_FINISH, FIXED_RMS, FIXED_ERF, FIXED_KV_HEADS and
//   FIXED_HEAD_SIZE             those of the Linear that it will be given
//   FIXED_NORMED                whether the stage has a norm
// clang-format off
#include "kernels/cuda/nvrtc/prelude.cuh"
#include "kernels/cuda/gemm_skinny.cuh"
// clang-format on

using Fixed = Skinny<FIXED_ROWS, FIXED_BLOCK_COLUMNS, FIXED_WARPS, FIXED_CHUNKS>;

extern "C" __global__ void __launch_bounds__(Fixed::SHAPE.threads(Fixed::ROWS, FIXED_NORMED),
                                             Fixed::MIN_BLOCKS)
    specialised_kernel(const __grid_constant__ Linear given, const int group_rows) {
  Linear op = given;
  op.columns = FIXED_COLUMNS;
  op.depth = FIXED_DEPTH;
  op.stride = FIXED_STRIDE;
  op.finish = static_cast<Finish>(FIXED_FINISH);
  op.rms = FIXED_RMS;
  op.activation.erf = FIXED_ERF;
  op.cache.kv_heads = FIXED_KV_HEADS;
  op.cache.head_size = FIXED_HEAD_SIZE;
  op.next.parts = blocks_of(FIXED_COLUMNS, Fixed::COLUMNS);
  if (op.finish != Finish::ADD) op.next.values = nullptr;
  if (!FIXED_NORMED) op.normed.parts = 0;
  multiply_block<FIXED_TYPE, FIXED_WEIGHT, Fixed>(op, group_rows);
}
