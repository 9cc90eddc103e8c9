// The epilogue of the tiled Tensor-Core GEMMs, straight from a warp's accumulators. It is as long as a
// short GEMM, so it is compiled for each Epilogue, and finds its addresses once a row.
#pragma once

#include "kernels/cuda/sample/best.cuh"
#include "kernels/cuda/select/candidates.cuh"

template <typename Body>
void with_epilogue(Epilogue epilogue, Body body) {
  with_index<EPILOGUES>(static_cast<int>(epilogue), [&](auto index) {
    body(std::integral_constant<Epilogue, static_cast<Epilogue>(decltype(index)::value)>{});
  });
}

// How many neighbouring columns a lane stores at once: 16 bytes of them.
__host__ __device__ constexpr int run_of(Epilogue epilogue) {
  return epilogue == EPILOGUE_STORE || epilogue == EPILOGUE_ADD ? 4 : 8;
}

// mma leaves a lane with two neighbouring columns of every eight. Loading weight row weight_row_for(i) into
// row i of a tile makes that RUN of every 4 * RUN.
template <int RUN>
__device__ inline int weight_row_for(int tile_row) {
  return tile_row / (4 * RUN) * (4 * RUN) + tile_row % 8 / 2 * RUN + tile_row / 8 % (RUN / 2) * 2 +
         tile_row % 2;
}

// A warp's part of a tile: SLABS slabs of 16 rows, SLAB_STRIDE rows apart, by COLUMNS. Make it before the
// main loop: what it loads then arrives meanwhile.
template <typename T, Epilogue EPILOGUE, int SLABS, int SLAB_STRIDE, int COLUMNS, int GAP = 0>
class TileEpilogue {
 public:
  using Sums = float[SLABS][COLUMNS / 2];

  __device__ TileEpilogue(const GemmOp &linear, int first_row, int first_column)
      : op(linear), warp_row(first_row), lane_column(first_column + threadIdx.x % 4 * RUN) {
    UNROLL
    for (int i = 0; i < ROWS; i++) {
      out[i] = opaque(static_cast<Out *>(op.out) + size_t(row(i)) * op.stride + lane_column / SHRINK);
      room[i] = row(i) < op.m ? op.n - lane_column : 0;
    }
    if constexpr (EPILOGUE == EPILOGUE_ADD) {
      if (PRELOADS) start_residual();
      const float *line = op.float_out(loaded_row(0), 0) + first_column;
      for (int at = PRELOADS ? AHEAD * 32 : 0; at < min(COLUMNS, op.n - first_column); at += 32)
        prefetch_line(line + at);
    } else {
      request_row_constants();
    }
  }

  // `constants` starts at the warp's first column, and has GAP unused entries after each run.
  __device__ void finish(const Sums &sums, const Column *constants) {
    constants += threadIdx.x % 4 * (RUN + GAP);
    if constexpr (EPILOGUE == EPILOGUE_ADD) {
      if (!PRELOADS) start_residual();
      add(sums, constants);
    } else if ((EPILOGUE == EPILOGUE_ACTIVATE || EPILOGUE == EPILOGUE_GATE) && op.activation.erf) {
      store<true>(sums, constants);
    } else if (EPILOGUE == EPILOGUE_STORE && op.best_keys) {
      store<false, EPILOGUE == EPILOGUE_STORE>(sums, constants);
    } else {
      store<false>(sums, constants);
    }
  }

 private:
  static constexpr int RUN = run_of(EPILOGUE), GROUP = 4 * RUN, GROUPS = COLUMNS / GROUP;
  static constexpr int HEAD_GROUPS = TILE_HEAD_SIZE / GROUP;
  static constexpr int SHRINK = EPILOGUE == EPILOGUE_GATE ? 2 : 1;  // columns for one result
  static constexpr int ROWS = 2 * SLABS;                            // of a lane
  static constexpr int ROWS_A_LANE_LOADS = (SLABS + 1) / 2, PARTS_AHEAD = 8;
  // The residual comes a cache line of each row at a time, since a store to a line that is still loading
  // stalls.
  static constexpr int LINE_GROUPS = 2, LINES = GROUPS / LINE_GROUPS;
  static constexpr bool PRELOADS = COLUMNS < 256;  // else they wait in L2 until the main loop ends
  // Lines in flight: as many as the registers left by the sums can hold.
  static constexpr int AHEAD = LINES == 1 ? 1 : COLUMNS >= 192 ? 2 : 3;

  using Out = std::conditional_t<RUN == 4, float, T>;

  const GemmOp &op;
  const int warp_row, lane_column;
  Out *out[ROWS];
  int room[ROWS];  // columns from lane_column to the end; 0 for a row past the last
  float residual[AHEAD][ROWS][LINE_GROUPS][4];
  float2 pieces[ROWS_A_LANE_LOADS][PARTS_AHEAD];
  int places[ROWS_A_LANE_LOADS], positions[ROWS_A_LANE_LOADS];

  __device__ int row(int i) const { return warp_row + i / 2 * SLAB_STRIDE + i % 2 * 8 + lane_row(); }
  __device__ int column(int group) const { return lane_column + group * GROUP; }
  // Column j of the lane's run in `group`, for its row i. weight_row_for put pair j / 2 in a fragment of its
  // own.
  __device__ static float sum_at(const Sums &sums, int i, int group, int j) {
    return sums[i / 2][frag_index(i % 2, group * RUN / 2 + j / 2, j % 2)];
  }

  // Each lane loads for one row of 32, and shares it out later.
  __device__ int loaded_row(int turn) const {
    const int index = turn * 32 + threadIdx.x % 32;
    return min(warp_row + index / 16 % SLABS * SLAB_STRIDE + index % 16, op.m - 1);
  }

  __device__ void request_row_constants() {
    UNROLL
    for (int turn = 0; turn < ROWS_A_LANE_LOADS; turn++) {
      const float2 *sums = op.normed.sums + size_t(loaded_row(turn)) * op.normed.parts;
      UNROLL
      for (int part = 0; part < PARTS_AHEAD; part++)
        pieces[turn][part] = part < op.normed.parts ? sums[part] : float2{};
      places[turn] = appends(EPILOGUE) ? op.step.places[loaded_row(turn)] : 0;
      positions[turn] = EPILOGUE >= EPILOGUE_ROTATE ? op.step.rows[loaded_row(turn)].position : 0;
    }
  }

  __device__ RowNorm loaded_norm(int turn) const {
    float sum = 0, squares = 0;
    UNROLL
    for (const float2 &piece : pieces[turn]) {
      sum += piece.x;
      squares += piece.y;
    }
    const float2 *sums = op.normed.sums + size_t(loaded_row(turn)) * op.normed.parts;
#pragma unroll 8
    for (int part = PARTS_AHEAD; part < op.normed.parts; part++) {
      sum += sums[part].x;
      squares += sums[part].y;
    }
    return op.normed.parts ? op.row_norm(sum, squares) : RowNorm{};
  }

  // The head that starts at group `first`. Each of its rows lies in four lanes.
  __device__ void measure_head(float (&scales)[ROWS], int first, const Sums &sums, const Column *constants,
                               const float (&factor)[ROWS]) const {
    float squares[ROWS] = {};
    UNROLL
    for (int j = first * RUN; j < (first + HEAD_GROUPS) * RUN; j++) {
      const Column at = constants[j / RUN * 4 * (RUN + GAP) + j % RUN];
      UNROLL
      for (int i = 0; i < ROWS; i++) {
        const float value = fmaf(sum_at(sums, i, j / RUN, j % RUN) * at.scale, factor[i], at.bias);
        squares[i] = fmaf(value, value, squares[i]);
      }
    }
    UNROLL
    for (int i = 0; i < ROWS; i++) scales[i] = op.head_scale(reduce_lanes<4>(squares[i]));
  }

  template <bool ERF, bool ARGMAX = false>
  __device__ void store(const Sums &sums, const Column *constants) const {
    RowNorm loaded[ROWS_A_LANE_LOADS];
    UNROLL
    for (int turn = 0; turn < ROWS_A_LANE_LOADS; turn++) loaded[turn] = loaded_norm(turn);
    float factor[ROWS], shift[ROWS], position[ROWS];
    Out *in_cache[ROWS];
    UNROLL
    for (int i = 0; i < ROWS; i++) {
      const int holder = i % 4 * 8 + threadIdx.x % 32 / 4;
      factor[i] = __shfl_sync(ALL_LANES, loaded[i / 4].inverse_deviation, holder);
      shift[i] = __shfl_sync(ALL_LANES, -loaded[i / 4].mean, holder);
      if (EPILOGUE >= EPILOGUE_ROTATE) position[i] = __shfl_sync(ALL_LANES, positions[i / 4], holder);
      if (appends(EPILOGUE))
        in_cache[i] = opaque(static_cast<Out *>(op.cache.data) +
                             op.cache.offset(__shfl_sync(ALL_LANES, places[i / 4], holder)));
    }
    float head_scales[ROWS] = {};
    Argmax argmax[ROWS];
    UNROLL
    for (int group = 0; group < GROUPS; group++) {
      if (EPILOGUE == EPILOGUE_HEAD_NORM && group % HEAD_GROUPS == 0)
        measure_head(head_scales, group, sums, constants, factor);
      const auto run = *reinterpret_cast<const Pack<Column, RUN> *>(constants + group * 4 * (RUN + GAP));
      const bool cached = appends(EPILOGUE) && column(group) >= op.stride;
      UNROLL
      for (int i = 0; i < ROWS; i++) {
        float values[RUN];
        UNROLL
        for (int j = 0; j < RUN; j++) {
          const Column &at = run.at[j];
          values[j] =
              fmaf(fmaf(sum_at(sums, i, group, j), at.scale, shift[i] * at.gain_sum), factor[i], at.bias);
          if (EPILOGUE == EPILOGUE_HEAD_NORM && !op.is_value(column(group / HEAD_GROUPS * HEAD_GROUPS)))
            values[j] *= head_scales[i] * at.head_gain;
          if (EPILOGUE == EPILOGUE_ACTIVATE) values[j] = activate<ERF>(op.activation, values[j]);
          if (ARGMAX) argmax[i].see(values[j], column(group) + j, op.sampleable, op.n);
        }
        UNROLL
        for (int j = 0; j < RUN; j += 2) {
          if (EPILOGUE == EPILOGUE_GATE)
            values[j / 2] = activate<ERF>(op.activation, values[j]) * values[j + 1];
          if (EPILOGUE >= EPILOGUE_ROTATE)
            rotate_pair(values + j, rotation(position[i] * run.at[j].frequency));
        }
        Out *to = cached ? in_cache[i] + op.column_in_cache(column(group)) : out[i] + group * GROUP / SHRINK;
        if (!ARGMAX) store_floats_if<RUN / SHRINK>(group * GROUP < room[i], to, values);
      }
    }
    if constexpr (ARGMAX) {
      UNROLL
      for (int i = 0; i < ROWS; i++) argmax[i].template send<4>(room[i] > 0, op.best_keys + row(i));
    }
  }

  __device__ void start_residual() {
    UNROLL
    for (int i = 0; i < AHEAD * ROWS; i++) load_residual(i / ROWS, i % ROWS);
  }

  __device__ void load_residual(int line, int i) {
    UNROLL
    for (int part = 0; part < LINE_GROUPS; part++) {
      const int at = (line * LINE_GROUPS + part) * GROUP;
      load_if(at < room[i], residual[line % AHEAD][i][part], out[i] + at);
    }
  }

  __device__ void add(const Sums &sums, const Column *constants) {
    float2 totals[ROWS] = {};
    T *next[ROWS];
    UNROLL
    for (int i = 0; i < ROWS; i++)
      next[i] = opaque(static_cast<T *>(op.next.values) + (out[i] - static_cast<float *>(op.out)));
    UNROLL
    for (int line = 0; line < LINES; line++) {
      Pack<Column, 4> runs[LINE_GROUPS];
      UNROLL
      for (int part = 0; part < LINE_GROUPS; part++)
        runs[part] = *reinterpret_cast<const Pack<Column, 4> *>(constants + (line * LINE_GROUPS + part) * 4 *
                                                                                (RUN + GAP));
      UNROLL
      for (int i = 0; i < ROWS; i++) {
        float values[LINE_GROUPS][4];
        UNROLL
        for (int j = 0; j < 4 * LINE_GROUPS; j++) {
          const Column &at = runs[j / 4].at[j % 4];
          values[j / 4][j % 4] = fmaf(sum_at(sums, i, line * LINE_GROUPS + j / 4, j % 4), at.scale, at.bias) +
                                 residual[line % AHEAD][i][j / 4][j % 4];
        }
        if (line + AHEAD < LINES) load_residual(line + AHEAD, i);
        UNROLL
        for (int part = 0; part < LINE_GROUPS; part++) {
          const int at = (line * LINE_GROUPS + part) * GROUP;
          const bool wanted = at < room[i];
          float scaled[4];
          UNROLL
          for (int j = 0; j < 4; j++) {
            const float value = values[part][j];
            scaled[j] = value * runs[part].at[j].next_gain;
            if (wanted) totals[i] = make_float2(totals[i].x + value, fmaf(value, value, totals[i].y));
          }
          store_floats_if<4>(wanted, out[i] + at, values[part]);
          store_floats_if<4>(wanted && op.next.values, next[i] + at, scaled);
        }
      }
    }
    UNROLL
    for (int i = 0; i < ROWS; i++) {
      const float2 total = make_float2(reduce_lanes<4>(totals[i].x), reduce_lanes<4>(totals[i].y));
      if (op.next.values && threadIdx.x % 4 == 0 && room[i] > 0) {
        op.next.sums[size_t(row(i)) * op.next.parts + lane_column / COLUMNS] = total;
      }
    }
  }
};
