// The tiled Tensor-Core GEMM for sm_80 and later: cp.async fills three stages of shared memory, ldmatrix
// and mma read them. It fits the 99 KB that most cards give a block.
#include "kernels/cuda/gemm/tile_epilogue.cuh"
#include "kernels/cuda/launchers.cuh"

constexpr int MMA_STAGES = 3;

template <typename T, Epilogue EPILOGUE, int SLABS, int ROW_WARPS, int COLUMN_WARPS>
__global__ void __launch_bounds__(32 * ROW_WARPS * COLUMN_WARPS)
    mma_kernel(const __grid_constant__ GemmOp op) {
#if BUILT_CAPABILITY >= 80
  constexpr int ROWS = 16 * SLABS * ROW_WARPS, COLUMNS = MMA_WARP_COLUMNS * COLUMN_WARPS;
  constexpr int THREADS = 32 * ROW_WARPS * COLUMN_WARPS, STAGE_BYTES = (ROWS + COLUMNS) * TILE_ROW_BYTES;
  pdl_launch_dependents();
  pdl_wait();
  // Neighbouring blocks share a tile of the larger operand, which then comes from memory once.
  const int row_tiles = blocks_of(op.m, ROWS), column_tiles = blocks_of(op.n, COLUMNS);
  const bool tall = op.m >= op.n;
  const int first_row = (tall ? blockIdx.x / column_tiles : blockIdx.x % row_tiles) * ROWS;
  const int first_column = (tall ? blockIdx.x % column_tiles : blockIdx.x / row_tiles) * COLUMNS;
  const int steps = op.k / TILE_K, lane = threadIdx.x % 32, warp = threadIdx.x / 32;

  const auto load = [&](int step) {
    char *stage = dynamic_shared() + step % MMA_STAGES * STAGE_BYTES;
    const int piece = threadIdx.x % 8, at = step * TILE_K + piece * 8;
    UNROLL
    for (int first = 0; first < ROWS + COLUMNS; first += THREADS / 8) {
      const int line = first + threadIdx.x / 8;
      const size_t source_row =
          first < ROWS ? min(first_row + line, op.m - 1)
                       : min(first_column + weight_row_for<run_of(EPILOGUE)>(line - ROWS), op.n - 1);
      const T *source = static_cast<const T *>(first < ROWS ? op.input : op.weight) + source_row * op.k + at;
      if (step < steps) copy_async(stage + swizzled(line, piece), source, true);
    }
    commit_copies();
  };
  UNROLL
  for (int step = 0; step < MMA_STAGES - 1; step++) load(step);

  const int warp_row = warp / COLUMN_WARPS * 16 * SLABS, warp_column = warp % COLUMN_WARPS * MMA_WARP_COLUMNS;
  TileEpilogue<T, EPILOGUE, SLABS, 16, MMA_WARP_COLUMNS> epilogue(op, first_row + warp_row,
                                                                  first_column + warp_column);
  float sums[SLABS][16] = {};
  for (int step = 0; step < steps; step++) {
    wait_for_copies<MMA_STAGES - 2>();
    __syncthreads();
    load(step + MMA_STAGES - 1);
    const char *stage = dynamic_shared() + step % MMA_STAGES * STAGE_BYTES;
    UNROLL
    for (int k = 0; k < TILE_K / 16; k++) {
      uint32_t a[4], b[2][4];
      UNROLL
      for (int group = 0; group < 2; group++)
        load_b_operands(b[group], stage, ROWS + warp_column + group * 16, k);
      UNROLL
      for (int slab = 0; slab < SLABS; slab++) {
        load_matrices<false>(a, stage + swizzled(warp_row + slab * 16 + lane % 16, 2 * k + lane / 16));
        UNROLL
        for (int i = 0; i < 4; i++)
          mma<T>(&sums[slab][4 * i], a, b[i / 2][i % 2 * 2], b[i / 2][i % 2 * 2 + 1]);
      }
    }
  }
  epilogue.finish(sums, op.constants + first_column + warp_column);
#endif
}

void gemm_mma(Stream &stream, const GemmOp &op, const GemmLaunch &choice) {
  with_16_bit_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_index<COUNT_OF(MMA_SHAPES)>(choice.shape, [&](auto index) {
      constexpr MmaShape S = MMA_SHAPES[decltype(index)::value];
      constexpr int ROWS = 16 * S.slabs * S.row_warps, COLUMNS = MMA_WARP_COLUMNS * S.column_warps;
      const Grid grid = {dim3(blocks_of(op.m, ROWS) * blocks_of(op.n, COLUMNS)),
                         32 * S.row_warps * S.column_warps, MMA_STAGES * (ROWS + COLUMNS) * TILE_ROW_BYTES};
      with_epilogue(op.epilogue, [&](auto epilogue) {
        constexpr Epilogue EPILOGUE = decltype(epilogue)::value;
        if constexpr (EPILOGUE != EPILOGUE_HEAD_NORM)
          launch(stream, mma_kernel<T, EPILOGUE, S.slabs, S.row_warps, S.column_warps>, grid, op);
      });
    });
  });
}
