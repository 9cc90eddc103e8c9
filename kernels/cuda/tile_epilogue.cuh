// The epilogue of the tiled Tensor-Core products, straight from a warp's accumulators.
#pragma once

#include "kernels/cuda/linear.cuh"

// mma leaves a lane with two neighbouring columns of every eight. Loading weight row weight_row_for(i) into
// row i of a tile makes that four of every sixteen, so each store fills whole 32-byte sectors.
__device__ inline int weight_row_for(int tile_row) {
  return tile_row / 16 * 16 + tile_row % 8 / 2 * 4 + tile_row / 8 % 2 * 2 + tile_row % 2;
}

// A warp's part of a tile: SLABS slabs of 16 rows, SLAB_STRIDE rows apart, by GROUPS groups of 16 columns.
// Make it before the products: what it loads then arrives while they run. ADDS is for Finish::ADD, which
// keeps AHEAD groups of the residual in flight.
template <typename T, bool ADDS, int SLABS, int SLAB_STRIDE, int GROUPS, int AHEAD>
class TileEpilogue {
 public:
  using Sums = float[SLABS][GROUPS * 8];

  __device__ TileEpilogue(const Linear &linear, int warp_row, int warp_column)
      : op(linear),
        first_row(warp_row + threadIdx.x % 32 / 4),
        first_column(warp_column + threadIdx.x % 4 * 4) {
    if constexpr (ADDS) {
      UNROLL
      for (int group = 0; group < AHEAD; group++) load_residual(group);
      UNROLL
      for (int group = AHEAD; group < GROUPS; group += 2) {
        UNROLL
        for (int i = 0; i < ROWS; i++) {
          if (inside(i, group)) prefetch_line(op.float_out(row(i), column(group)));
        }
      }
    } else {
      load_row_constants();
    }
  }

  // `constants` starts at the warp's first column.
  __device__ void finish(const Sums &sums, const Column *constants) {
    constants += threadIdx.x % 4 * 4;
    if constexpr (ADDS) {
      add(sums, constants);
    } else if (op.finish == Finish::STORE) {
      for_each_four(sums, constants, [&](int i, int at, float *values, bool wanted) {
        if (wanted) store_floats<4>(op.float_out(row(i), at), values);
      });
    } else if (op.finish == Finish::APPEND) {
      for_each_four(sums, constants, [&](int i, int at, float *values, bool wanted) {
        if (wanted) store_floats<4>(op.typed_out<T>(row(i), at, in_cache[i]), values);
      });
    } else if (op.activation.erf) {
      store_activated<true>(sums, constants);
    } else {
      store_activated<false>(sums, constants);
    }
  }

 private:
  static constexpr int ROWS = 2 * SLABS;  // of a lane

  const Linear &op;
  const int first_row, first_column;
  float residual[ADDS ? AHEAD : 1][ROWS][4] = {};
  RowNorm norm[ROWS];
  size_t in_cache[ROWS] = {};

  __device__ int row(int i) const { return first_row + i / 2 * SLAB_STRIDE + i % 2 * 8; }
  __device__ int column(int group) const { return first_column + group * 16; }
  __device__ bool inside(int i, int group) const { return row(i) < op.rows && column(group) < op.columns; }
  __device__ static float sum_at(const Sums &sums, int i, int group, int j) {
    return sums[i / 2][group * 8 + j / 2 * 4 + i % 2 * 2 + j % 2];
  }

  __device__ void load_residual(int group) {
    UNROLL
    for (int i = 0; i < ROWS; i++) {
      if (inside(i, group)) load_floats<4>(residual[group % AHEAD][i], op.float_out(row(i), column(group)));
    }
  }

  __device__ void load_row_constants() {
    constexpr int AT_ONCE = 2;
    const int parts = op.normed.parts;
    float2 totals[ROWS] = {};
    UNROLL
    for (int i = 0; i < ROWS; i++) in_cache[i] = op.cache_offset(min(row(i), op.rows - 1));
    if (parts == 0) return;
    for (int first = threadIdx.x % 4; first < parts; first += 4 * AT_ONCE) {
      UNROLL
      for (int i = 0; i < ROWS; i++) {
        UNROLL
        for (int part = first; part < first + 4 * AT_ONCE; part += 4) {
          const float2 piece =
              op.normed.sums[size_t(min(row(i), op.rows - 1)) * parts + min(part, parts - 1)];
          if (part < parts) totals[i] = make_float2(totals[i].x + piece.x, totals[i].y + piece.y);
        }
      }
    }
    UNROLL
    for (int i = 0; i < ROWS; i++) {
      norm[i] = op.row_norm(reduce_lanes<4>(totals[i].x), reduce_lanes<4>(totals[i].y));
    }
  }

  template <typename Store>
  __device__ void for_each_four(const Sums &sums, const Column *constants, Store store) const {
    UNROLL
    for (int group = 0; group < GROUPS; group++) {
      const auto four = *reinterpret_cast<const Pack<Column, 4> *>(constants + group * 16);
      UNROLL
      for (int i = 0; i < ROWS; i++) {
        float values[4];
        UNROLL
        for (int j = 0; j < 4; j++) {
          values[j] = apply_constants(sum_at(sums, i, group, j), four.at[j], norm[i]);
        }
        store(i, column(group), values, inside(i, group));
      }
    }
  }

  template <bool ERF>
  __device__ void store_activated(const Sums &sums, const Column *constants) const {
    for_each_four(sums, constants, [&](int i, int at, float *values, bool wanted) {
      UNROLL
      for (int j = 0; j < 4; j++) values[j] = activate<ERF>(op.activation, values[j]);
      if (wanted) store_floats<4>(static_cast<T *>(op.out) + size_t(row(i)) * op.stride + at, values);
    });
  }

  __device__ void add(const Sums &sums, const Column *constants) {
    float2 totals[ROWS] = {};
    UNROLL
    for (int group = 0; group < GROUPS; group++) {
      const auto four = *reinterpret_cast<const Pack<Column, 4> *>(constants + group * 16);
      UNROLL
      for (int i = 0; i < ROWS; i++) {
        float values[4], scaled[4];
        const bool wanted = inside(i, group);
        UNROLL
        for (int j = 0; j < 4; j++) {
          const float change = sum_at(sums, i, group, j) * four.at[j].scale + four.at[j].bias;
          values[j] = wanted ? residual[group % AHEAD][i][j] + change : 0;
          scaled[j] = values[j] * four.at[j].next_gain;
          totals[i] = make_float2(totals[i].x + values[j], totals[i].y + values[j] * values[j]);
        }
        const size_t at = size_t(row(i)) * op.stride + column(group);
        if (wanted) store_floats<4>(static_cast<float *>(op.out) + at, values);
        if (wanted && op.next.values) store_floats<4>(static_cast<T *>(op.next.values) + at, scaled);
      }
      if (group + AHEAD < GROUPS) load_residual(group + AHEAD);
    }
    UNROLL
    for (int i = 0; i < ROWS; i++) {
      const float2 total = make_float2(reduce_lanes<4>(totals[i].x), reduce_lanes<4>(totals[i].y));
      if (op.next.values && threadIdx.x % 4 == 0 && inside(i, 0)) {
        op.next.sums[size_t(row(i)) * op.next.parts + first_column / (GROUPS * 16)] = total;
      }
    }
  }
};
