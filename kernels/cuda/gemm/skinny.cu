// The built-in forms of the skinny GEMM, and the launch of these and of specialised ones.
#include "kernels/cuda/gemm/skinny.cuh"
#include "kernels/cuda/launchers.cuh"

template <typename T, typename W, typename S>
__global__ void __launch_bounds__(S::SHAPE.threads(S::ROWS, true), S::MIN_BLOCKS)
    skinny_kernel(const __grid_constant__ GemmOp op, const int group_rows) {
  skinny_block<T, W, S>(op, group_rows);
}

void gemm_skinny(Stream &stream, const GemmOp &op, const GemmLaunch &choice) {
  const SkinnyShape shape = choice.skinny_shape();
  const int group_rows = blocks_of(op.m, blocks_of(op.m, shape.rows));
  Grid grid = {dim3(blocks_of(op.m, group_rows), blocks_of(op.n, shape.columns)),
               shape.threads(group_rows, op.normed.parts > 0),
               shape.shared_bytes(op.k * dtype_bytes(op.weight_type))};
  // L1 bounds the loads in flight, and many rows of input need more than the default leaves.
  if (stream.gpu.hopper && shape.rows > 4) grid.shared_percent = 72;
  if (choice.specialised) return launch(stream, choice.specialised, grid, op, group_rows);
  with_16_bit_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_weight_type<T>(op.weight_type, [&](auto weight) {
      with_index<COUNT_OF(SKINNY_SHAPES)>(choice.shape, [&](auto index) {
        constexpr SkinnyShape S = SKINNY_SHAPES[decltype(index)::value];
        launch(stream, skinny_kernel<T, decltype(weight), Skinny<S.rows, S.columns, S.warps, S.chunks>>, grid,
               op, group_rows);
      });
    });
  });
}
