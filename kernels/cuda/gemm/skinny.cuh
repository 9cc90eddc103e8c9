// The skinny GEMM: a few rows against weights that are read once. A small model's step is a chain of these,
// each limited only by latency, so a block does all that it can while earlier kernels still run.
//   1. Before the PDL wait, it copies all of its columns' weights to shared memory, and works out addresses.
//   2. After it, each warp loads a slice of k of the input straight into mma operands, and multiplies. Spare
//      warps add up the norm's statistics.
//   3. The warps' split-K partials meet in shared memory, and a thread runs the epilogue on a run of columns.
//
// A dot product does not mind the order of its terms, so a lane takes 16 neighbouring bytes of a column's
// weights, and whichever inputs match them.
//
// NVRTC compiles this file too, with all that it includes: see tuning/nvrtc/specialised.cuh.
#pragma once

#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/gemm/gemm.cuh"
#include "kernels/cuda/gemm/skinny_shape.cuh"

template <int... FIELDS>
struct Skinny {
  static constexpr SkinnyShape SHAPE = {FIELDS...};
  static constexpr int TILES = SHAPE.columns / 8, COLUMNS = SHAPE.columns, ROWS = SHAPE.rows;
  static constexpr int WARPS = SHAPE.warps, CHUNKS = SHAPE.chunks, RUN = SHAPE.run(),
                       NORM_LANES = SHAPE.norm_lanes();
  static constexpr int PARTIAL_STRIDE = SHAPE.partial_stride();
  static constexpr int MIN_BLOCKS = ROWS == 4 && WARPS < 15 && COLUMNS < 40 ? 2 : 1;  // on a multiprocessor

  // The weights follow it.
  struct alignas(16) Shared {
    uint64_t barrier[2];
    float2 row_sums[ROWS][4];
    float partials[WARPS][ROWS][PARTIAL_STRIDE];
  };
  static_assert(sizeof(Shared) + 64 == SHAPE.shared_bytes(0));

  // The block's columns lie in shared memory as two halves, 64 bytes out of step, and mma takes them from
  // either in turn: two long copies then suffice, and no two lanes read the same bank.
  __device__ static int column_of(int tile, int index) {
    return index % 2 * (COLUMNS / 2) + tile * 4 + index / 2;
  }
  __device__ static int weights_at(int column, int row_bytes) {
    return column * row_bytes + (column >= COLUMNS / 2 ? 64 : 0);
  }
};

// Starts copying a block's `bytes` of weights to shared memory; await() returns once they are there.
struct WeightCopy {
#if BUILT_FOR_HOPPER
  Barrier &full;

  __device__ WeightCopy(char *to, const char *from, int bytes, int half_bytes, uint64_t *barrier)
      : full(*reinterpret_cast<Barrier *>(barrier)) {
    if (threadIdx.x != 0) return;
    full.init(1);
    publish_barriers();
    full.arrive_expecting(bytes);
    copy_bulk(to, from, min(bytes, half_bytes), full);
    if (bytes > half_bytes) copy_bulk(to + half_bytes + 64, from + half_bytes, bytes - half_bytes, full);
  }

  __device__ void await() const {
    __syncthreads();
    full.wait(0);
  }
#else
  __device__ WeightCopy(char *to, const char *from, int bytes, int half_bytes, uint64_t *) {
    for (int at = threadIdx.x * 16; at < bytes; at += blockDim.x * 16)
      copy_async(to + at + (at >= half_bytes ? 64 : 0), from + at, true);
    commit_copies();
  }

  __device__ void await() const {
    wait_for_copies<0>();
    __syncthreads();
  }
#endif
};

// A warp's slice of k: CHUNKS chunks of 64, of which a lane takes two runs of eight.
template <typename T, typename W, typename S>
struct KSlice {
  static constexpr bool INT8 = sizeof(W) == 1;
  static constexpr int RUNS = 2 * S::CHUNKS, ROW_TILES = (S::ROWS + 7) / 8;

  const T *inputs[ROW_TILES];
  const char *weights;
  int tile_stride;
  int first_run;  // the last warps' slices are moved back inside the row, and skip what an earlier warp has

  __device__ KSlice(const GemmOp &op, const char *staged, int first_row, int rows) {
    const int warp = threadIdx.x / 32, g = lane_row(), row_bytes = op.k * sizeof(W);
    const int first_chunk = min(warp * S::CHUNKS, op.k / 64 - S::CHUNKS);
    const int depth = first_chunk * 64 + threadIdx.x % 4 * (INT8 ? 16 : 8);
    first_run = 2 * (warp * S::CHUNKS - first_chunk);
    weights = staged + S::weights_at(S::column_of(0, g), row_bytes) + depth * sizeof(W);
    tile_stride = 4 * row_bytes;
    UNROLL
    for (int tile = 0; tile < ROW_TILES; tile++) {
      const int row = op.input_row(first_row + min(S::ROWS == 4 ? g / 2 : tile * 8 + g, rows - 1));
      inputs[tile] =
          static_cast<const T *>(op.input) + size_t(row) * op.k + depth + (S::ROWS == 4 ? g % 2 * 2 : 0);
    }
  }

  __device__ static int input_at(int run) { return run / 2 * 64 + run % 2 * (INT8 ? 8 : 32); }

  __device__ uint4 weights_of(int tile, int run) const {
    const uint4 bits =
        *reinterpret_cast<const uint4 *>(weights + tile * tile_stride + (INT8 ? run / 2 : run) * 64);
    if constexpr (!INT8) return bits;
    const uint2 low = dequantize_int8<T>(run % 2 ? bits.z : bits.x),
                high = dequantize_int8<T>(run % 2 ? bits.w : bits.y);
    return make_uint4(low.x, low.y, high.x, high.y);
  }

  // Up to four rows. A run's four words are the a operand as they come, which deals words 0 and 2 to the
  // upper half of the sums and 1 and 3 to the lower. Each input row fills two columns of b, one for either
  // half.
  __device__ void mma_four_rows(float (&partial)[S::ROWS][S::PARTIAL_STRIDE]) const {
    constexpr int CHAINS = S::TILES >= 3 ? 1 : S::TILES == 2 || RUNS < 6 ? 2 : 3;
    uint32_t x[RUNS][2];
    UNROLL
    for (int i = 0; i < 2 * RUNS; i++) {
      x[i / 2][i % 2] = i / 2 >= first_run
                            ? *reinterpret_cast<const uint32_t *>(inputs[0] + input_at(i / 2) + i % 2 * 4)
                            : 0;
    }
    keep_loads_above();
    float sums[S::TILES][CHAINS][4] = {};
    UNROLL
    for (int run = 0; run < RUNS; run++) {
      UNROLL
      for (int tile = 0; tile < S::TILES; tile++) {
        const uint4 w = weights_of(tile, run);
        mma<T>(sums[tile][run % CHAINS], {w.x, w.y, w.z, w.w}, x[run][0], x[run][1]);
      }
    }
    UNROLL
    for (int tile = 0; tile < S::TILES; tile++) {
      float sum = sums[tile][0][0] + sums[tile][0][3];
      UNROLL
      for (int i = 1; i < CHAINS; i++) sum += sums[tile][i][0] + sums[tile][i][3];
      partial[threadIdx.x % 4][S::column_of(tile, lane_row())] = sum;
    }
  }

  // Slabs of 16 rows as the a operand, weights as b.
  __device__ void mma_slabs(float (&partial)[S::ROWS][S::PARTIAL_STRIDE]) const {
    constexpr int FITTING = S::WARPS < 16 ? 8 : 4;  // runs of the input in a thread's registers
    constexpr int AT_ONCE = RUNS < FITTING ? RUNS : FITTING;
    float sums[ROW_TILES / 2][S::TILES][4] = {};
    UNROLL
    for (int first = 0; first < RUNS; first += AT_ONCE) {
      uint4 x[AT_ONCE][ROW_TILES];
      UNROLL
      for (int run = first; run < first + AT_ONCE && run < RUNS; run++) {
        UNROLL
        for (int i = 0; i < ROW_TILES; i++)
          x[run - first][i] =
              run >= first_run ? *reinterpret_cast<const uint4 *>(inputs[i] + input_at(run)) : uint4{};
      }
      keep_loads_above();
      UNROLL
      for (int run = first; run < first + AT_ONCE && run < RUNS; run++) {
        UNROLL
        for (int tile = 0; tile < S::TILES; tile++) {
          const uint4 w = weights_of(tile, run);
          UNROLL
          for (int slab = 0; slab < ROW_TILES / 2; slab++) {
            const uint4 top = x[run - first][2 * slab], bottom = x[run - first][2 * slab + 1];
            mma<T>(sums[slab][tile], {top.x, bottom.x, top.y, bottom.y}, w.x, w.y);
            mma<T>(sums[slab][tile], {top.z, bottom.z, top.w, bottom.w}, w.z, w.w);
          }
        }
      }
    }
    UNROLL
    for (int i = 0; i < ROW_TILES; i++) {
      UNROLL
      for (int tile = 0; tile < S::TILES; tile++) {
        UNROLL
        for (int j = 0; j < 2; j++) {
          partial[i * 8 + lane_row()][S::column_of(tile, lane_col() + j)] =
              sums[i / 2][tile][frag_index(i % 2, 0, j)];
        }
      }
    }
  }
};

// Warps beyond those that multiply bring each row's partial sums down to four.
template <typename S>
struct RowSums {
  static constexpr int LANES = S::NORM_LANES, AT_ONCE = LANES == 32 ? 4 : 12;

  const float2 *pieces;
  int row, count;

  __device__ RowSums(const GemmOp &op, int first_row, int rows)
      : row(max(static_cast<int>(threadIdx.x) - 32 * S::WARPS, 0) / LANES) {
    const int first = threadIdx.x % LANES;
    count = row < rows ? blocks_of(op.normed.parts - first, LANES) : 0;
    pieces = op.normed.sums + size_t(op.input_row(first_row + min(row, rows - 1))) * op.normed.parts + first;
  }

  __device__ void gather(float2 (&out)[S::ROWS][4]) const {
    float sum = 0, squares = 0;
#pragma unroll 1
    for (int first = 0; first < count; first += AT_ONCE) {
      float2 loaded[AT_ONCE];
      UNROLL
      for (int i = 0; i < AT_ONCE; i++)
        loaded[i] = first + i < count ? pieces[(first + i) * LANES] : float2{};
      UNROLL
      for (const float2 &piece : loaded) {
        sum += piece.x;
        squares += piece.y;
      }
    }
    const float2 total = make_float2(reduce_lanes<LANES / 4>(sum), reduce_lanes<LANES / 4>(squares));
    if (row < S::ROWS && threadIdx.x % (LANES / 4) == 0) out[row][threadIdx.x % LANES / (LANES / 4)] = total;
  }
};

// The RUN neighbouring results that a thread finishes.
template <typename T, typename S>
struct EpilogueRun {
  static constexpr int RUN = S::RUN, LANES = S::COLUMNS / RUN;  // of a row

  Pack<Column, RUN> constants;
  float *float_out;
  T *typed_out;       // for ADD, next.values
  float2 *next_sums;  // or NULL
  int row, column;    // within the block
  int inside;
  float2 cos_sin = {};  // of a single column; a run has no registers to spare for them

  __device__ EpilogueRun(const GemmOp &op, int first_row, int rows)
      : row(min(static_cast<int>(threadIdx.x) / LANES, rows - 1)), column(threadIdx.x % LANES * RUN) {
    const int out_row = op.epilogue == EPILOGUE_STORE ? first_row + row : op.input_row(first_row + row);
    const int out_column = blockIdx.y * S::COLUMNS + column;
    inside = static_cast<int>(threadIdx.x) < rows * LANES && out_column < op.n;
    constants = *reinterpret_cast<const Pack<Column, RUN> *>(op.constants + out_column);
    float_out = op.float_out(out_row, out_column);
    next_sums = op.next.values ? op.next.sums + size_t(out_row) * op.next.parts + blockIdx.y : nullptr;
    typed_out = op.next.values ? static_cast<T *>(op.next.values) + size_t(out_row) * op.stride + out_column
                               : op.typed_out<T>(out_row, out_column >> (op.epilogue == EPILOGUE_GATE),
                                                 op.cache_offset(out_row));
    if (op.epilogue != EPILOGUE_ROTATE) return;
    UNROLL
    for (int j = 0; j < RUN; j += 2)
      constants.at[j].frequency *= op.step.rows[out_row].position;  // an angle from here on
    if constexpr (RUN == 1) cos_sin = rotation(constants.at[0].frequency);
  }

  // A thread with one column takes its pair's other from the next lane, which then has nothing to do.
  __device__ void finish_pairs(const GemmOp &op, const float (&values)[RUN]) const {
    constexpr int PAIRS = (RUN + 1) / 2;
    float pairs[2 * PAIRS];
    UNROLL
    for (int j = 0; j < RUN; j++) pairs[j] = values[j];
    if constexpr (RUN == 1) pairs[1] = __shfl_xor_sync(ALL_LANES, values[0], 1);
    if (!inside || column % 2) return;
    if (op.epilogue == EPILOGUE_GATE) {
      UNROLL
      for (int i = 0; i < PAIRS; i++) pairs[i] = activate(op.activation, pairs[2 * i]) * pairs[2 * i + 1];
      return store_floats<PAIRS>(typed_out, pairs);
    }
    UNROLL
    for (int i = 0; i < PAIRS; i++)
      rotate_pair(pairs + 2 * i, RUN == 1 ? cos_sin : rotation(constants.at[2 * i].frequency));
    store_floats<2 * PAIRS>(typed_out, pairs);
  }

  // Whole warps call it.
  __device__ void finish(const GemmOp &op, const typename S::Shared &shared,
                         const float (&residual)[RUN]) const {
    float terms[S::WARPS][RUN], sums[8], values[RUN];
    load_floats<8>(sums, &shared.row_sums[row][0].x);
    UNROLL
    for (int i = 0; i < S::WARPS; i++) load_floats<RUN>(terms[i], &shared.partials[i][row][column]);
    RowNorm norm =
        op.row_norm(sums[0] + sums[2] + (sums[4] + sums[6]), sums[1] + sums[3] + (sums[5] + sums[7]));
    if (op.normed.parts == 0) norm = {};
    UNROLL
    for (int j = 0; j < RUN; j++) {
      UNROLL
      for (int i = 2; i < S::WARPS; i++) terms[i % 2][j] += terms[i][j];
      values[j] = apply_constants(terms[0][j] + terms[1][j], constants.at[j], norm) + residual[j];
    }
    if (op.epilogue == EPILOGUE_ACTIVATE) {
      UNROLL
      for (float &x : values) x = activate(op.activation, x);
    }
    if (op.epilogue == EPILOGUE_ACTIVATE || op.epilogue == EPILOGUE_APPEND) {
      if (inside) store_floats<RUN>(typed_out, values);
      return;
    }
    if (op.takes_pairs()) return finish_pairs(op, values);
    if (inside) store_floats<RUN>(float_out, values);
    if (!next_sums) return;
    float sum = 0, squares = 0;
    UNROLL
    for (int j = 0; j < RUN; j++) {
      if (inside) {
        sum += values[j];
        squares += values[j] * values[j];
      }
      values[j] *= constants.at[j].next_gain;
    }
    if (inside) store_floats<RUN>(typed_out, values);
    const float2 total = make_float2(reduce_lanes<LANES>(sum), reduce_lanes<LANES>(squares));
    if (inside && column == 0) *next_sums = total;
  }
};

// Block (group of rows, tile of columns), so that the groups read a tile together.
template <typename T, typename W, typename S>
__device__ __forceinline__ void skinny_block(const GemmOp &op, int group_rows) {
#if BUILT_CAPABILITY >= 80
  pdl_launch_dependents();
  auto &shared = *reinterpret_cast<typename S::Shared *>(dynamic_shared());
  char *staged = reinterpret_cast<char *>(&shared + 1);
  const int first_column = blockIdx.y * S::COLUMNS, row_bytes = op.k * sizeof(W);
  const WeightCopy copy(staged, static_cast<const char *>(op.weight) + size_t(first_column) * row_bytes,
                        min(S::COLUMNS, op.n - first_column) * row_bytes, S::COLUMNS / 2 * row_bytes,
                        shared.barrier);

  const int warp = threadIdx.x / 32, first_row = blockIdx.x * group_rows,
            rows = min(group_rows, op.m - first_row);
  const KSlice<T, W, S> slice(op, staged, first_row, rows);
  const RowSums<S> row_sums(op, first_row, rows);
  const EpilogueRun<T, S> mine(op, first_row, rows);
  EarlyLoads early;
  early.hold(slice.inputs, row_sums.pieces, mine.constants, mine.float_out, mine.typed_out, mine.next_sums,
             mine.cos_sin);
  early.hold(op.activation.linear, op.activation.cubic, op.activation.constant, op.epsilon);
  early.finish(op.sink);
  copy.await();
  pdl_wait();

  float residual[S::RUN] = {};
  if (mine.inside && op.epilogue == EPILOGUE_ADD) load_floats<S::RUN>(residual, mine.float_out);
  if (warp >= S::WARPS) {
    row_sums.gather(shared.row_sums);
  } else if constexpr (S::ROWS == 4) {
    slice.mma_four_rows(shared.partials[warp]);
  } else {
    slice.mma_slabs(shared.partials[warp]);
  }
  __syncthreads();
  if (warp * 32 < rows * EpilogueRun<T, S>::LANES) mine.finish(op, shared, residual);
#endif
}

// The same, for a `form` that the compiler can see.
template <typename T, typename W, typename S>
__device__ __forceinline__ void skinny_block_of_form(GemmOp op, const FixedForm &form, int group_rows) {
  op.n = form.n;
  op.k = form.k;
  if (form.epilogue != EPILOGUE_STORE) op.stride = form.stride();
  op.epilogue = form.epilogue;
  op.rms = form.norm == NormKind::RMS;
  op.activation.erf = form.erf;
  op.cache.kv_heads = form.kv_heads;
  op.cache.head_size = form.head_size;
  op.next.parts = blocks_of(form.n, S::COLUMNS);
  if (form.epilogue != EPILOGUE_ADD) op.next.values = nullptr;
  if (!form.normed()) op.normed.parts = 0;
  skinny_block<T, W, S>(op, group_rows);
}
