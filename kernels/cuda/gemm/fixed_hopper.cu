// The skinny GEMM, compiled ahead of time for each form in the table of winners.
#include "kernels/cuda/gemm/skinny.cuh"
#include "kernels/cuda/select/winners.cuh"

template <int INDEX>
struct Fixed {
  static constexpr Winner ROW = WINNERS[INDEX];
  using T = std::conditional_t<ROW.types == F16 || ROW.types == F16_INT8, half, nv_bfloat16>;
  using W = std::conditional_t<ROW.types == F16_INT8 || ROW.types == BF16_INT8, Int8, T>;
  using S = Skinny<ROW.shape.rows, ROW.shape.columns, ROW.shape.warps, ROW.shape.chunks>;
};

template <int INDEX, typename P = Fixed<INDEX>>
__global__ void __launch_bounds__(P::S::SHAPE.threads(P::S::ROWS, P::ROW.form.normed()),
                                  BUILT_FOR_HOPPER ? P::S::MIN_BLOCKS : 1)
    fixed_skinny_kernel(const __grid_constant__ GemmOp op, const int group_rows) {
#if BUILT_FOR_HOPPER
  constexpr FixedForm FORM = P::ROW.form;
  skinny_block_of_form<typename P::T, typename P::W, typename P::S>(op, FORM, group_rows);
#endif
}

SkinnyKernel winner_kernel(int index) {
  SkinnyKernel kernel = nullptr;
  with_index<COUNT_OF(WINNERS)>(index, [&](auto constant) {
    constexpr int INDEX = decltype(constant)::value;
    if constexpr (WINNERS[INDEX].types != ANY_TYPES) kernel = fixed_skinny_kernel<INDEX>;
  });
  return kernel;
}
