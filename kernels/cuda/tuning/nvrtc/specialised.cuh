// The program that NVRTC compiles: the skinny GEMM, for one stage. It takes these definitions:
//   FIXED_TYPE, FIXED_WEIGHT   C++ types
//   FIXED_SHAPE, FIXED_FORM    the fields of a SkinnyShape and of a FixedForm
// clang-format off
#include "kernels/cuda/tuning/nvrtc/prelude.cuh"
#include "kernels/cuda/gemm/skinny.cuh"
// clang-format on

using Fixed = Skinny<FIXED_SHAPE>;
constexpr bool NORMED = FixedForm{FIXED_FORM}.normed();

extern "C" __global__ void __launch_bounds__(Fixed::SHAPE.threads(Fixed::ROWS, NORMED), Fixed::MIN_BLOCKS)
    specialised_kernel(const __grid_constant__ GemmOp op, const int group_rows) {
  skinny_block_of_form<FIXED_TYPE, FIXED_WEIGHT, Fixed>(op, {FIXED_FORM}, group_rows);
}
