// The launch shape of the skinny GEMM.
#pragma once

#include "kernels/cuda/common/numbers.cuh"

// A block of the skinny GEMM takes `rows` by `columns`. Each of `warps` warps takes `chunks` runs of 64 of
// the depth, and a few more add up a norm's statistics.
struct SkinnyShape {
  int rows, columns, warps, chunks;

  constexpr int run() const { return rows == 4 ? 1 : 4; }  // columns that a thread finishes
  constexpr int norm_lanes() const { return rows == 4 ? 32 : 4; }
  constexpr int partial_stride() const {
    return rows == 4 ? columns : columns + 4;
  }  // against bank conflicts
  constexpr int threads(int live_rows, bool normed) const {
    const int working = warps + (normed ? blocks_of(live_rows * norm_lanes(), 32) : 0);
    const int finishing = blocks_of(live_rows * columns / run(), 32);
    return 32 * (working > finishing ? working : finishing);
  }
  constexpr size_t shared_bytes(size_t row_bytes) const {
    return 16 + sizeof(float) * rows * (8 + warps * partial_stride()) + columns * row_bytes + 64;
  }
};
