// What both forms of the streaming GEMM share. It is for steps that are bound by reading the weights, of any
// width.
//
// A block takes 128 columns, a tile of M rows and one split of k. It computes the transpose: the weights are
// the a operand, 16 columns to each of eight warps, and the rows are b. So few rows waste little, and
// quantized weights become 16-bit values in registers, once each.
//   1. Weights stream through a ring in shared memory, a stage at a time. It fills before the PDL wait.
//   2. A step multiplies 64 of k. A stage holds one step of 16-bit weights, or two of quantized ones.
//   3. The splits' partials meet in one block, eight rows at a time, which adds them in the order of k.
//   4. A warp runs the epilogue on whole rows of the tile, so it sees whole heads.
// Nothing in a row's sums depends on the other rows or on M, and the two forms add the same terms in the same
// order.
#pragma once

#include "kernels/cuda/gemm/int4.cuh"
#include "kernels/cuda/launchers.cuh"
#include "kernels/cuda/sample/best.cuh"

constexpr int STREAMING_WARPS = 8, STREAMING_THREADS = 32 * STREAMING_WARPS;
static_assert(STREAMING_COLUMNS == 16 * STREAMING_WARPS);

template <typename W>
constexpr bool IS_INT4 = std::is_same_v<W, Int4Strip>;
template <typename W>
constexpr bool IS_QUANTIZED = IS_INT4<W> || std::is_same_v<W, Int8>;
template <typename W>
constexpr int STAGE_STEPS = IS_QUANTIZED<W> ? 2 : 1;
template <typename W>
constexpr int WEIGHT_STAGE_BYTES = IS_INT4<W> ? INT4_STAGE_STRIPS * sizeof(W)
                                              : STREAMING_COLUMNS *TILE_ROW_BYTES;

// Block (split, tile). Neighbouring tiles lie above one another, and so read the same weights together. Large
// ones go down only a band of the rows, whose inputs then stay in L2.
template <typename W, int M>
struct StreamingBlock {
  static constexpr int BAND_TILES = 8;

  int first_row, rows, first_column, first_stage, stages;

  __device__ explicit StreamingBlock(const GemmOp &op) {
    const int row_tiles = blocks_of(op.m, M), all_stages = blocks_of(op.k, TILE_K * STAGE_STEPS<W>);
    const int band =
        M < 128 ? 0 : blockIdx.y / (BAND_TILES * blocks_of(op.n, STREAMING_COLUMNS)) * BAND_TILES;
    const unsigned within = blockIdx.y - band * blocks_of(op.n, STREAMING_COLUMNS),
                   height = M < 128 ? row_tiles : min(BAND_TILES, row_tiles - band);
    first_row = (band + within % height) * rows_per_tile(op.m, M);
    rows = min(rows_per_tile(op.m, M), op.m - first_row);
    first_column = within / height * STREAMING_COLUMNS;
    first_stage = all_stages * blockIdx.x / gridDim.x;
    stages = all_stages * (blockIdx.x + 1) / gridDim.x - first_stage;
  }

  __device__ int k_at(int step) const { return (first_stage * STAGE_STEPS<W> + step) * TILE_K; }

  __device__ const Int4Strip *int4_stage(const GemmOp &op, int stage) const {
    return static_cast<const Int4Strip *>(op.weight) +
           int4_strip_index(op.k, first_column, k_at(stage * STAGE_STEPS<W>));
  }
};

// A warp's a operands for PIECES runs of 16 of k, from run `first_piece` of the stage at `offset` in shared
// memory.
template <typename T, typename W, int PIECES>
__device__ inline std::enable_if_t<!IS_INT4<W>> load_weight_operands(uint32_t (&a)[PIECES][4], int offset,
                                                                     int first_piece) {
  const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * 16;
  // Of piece 0, from which the swizzle reaches the others by XOR. Two lanes read each word of INT8, and take
  // a pair each.
  offset += sizeof(W) == 2 ? swizzled(first + lane % 16, lane / 16)
                           : swizzled(first + lane_row(), 0) + lane % 4 / 2 * 4;
  UNROLL
  for (int piece = 0; piece < PIECES; piece++) {
    if constexpr (sizeof(W) == 2) {
      load_matrices<false>(a[piece], dynamic_shared() + (offset ^ 32 * (first_piece + piece)));
    } else {
      const char *sixteen = dynamic_shared() + (offset ^ 16 * (first_piece + piece));
      UNROLL
      for (int i = 0; i < 4; i++) {
        const uint32_t word =
            *reinterpret_cast<const uint32_t *>(sixteen + i % 2 * 8 * TILE_ROW_BYTES + i / 2 * 8);
        a[piece][i] = dequantize_int8_pair<T>(word, lane % 2 * 2, lane % 2 * 2 + 1);
      }
    }
  }
}

template <typename T, typename W, int PIECES>
__device__ inline std::enable_if_t<IS_INT4<W>> load_weight_operands(uint32_t (&a)[PIECES][4], int offset,
                                                                    int first_piece) {
  const Int4Strip *strips = reinterpret_cast<const Int4Strip *>(dynamic_shared() + offset) + first_piece / 2;
  UNROLL
  for (int i = 0; i < PIECES; i++) {
    const int strip = i / 2, lower = i % 2, column = threadIdx.x / 32 * 16 + 8 * lower + lane_row();
    const uint32_t codes = strips[strip].codes[column][threadIdx.x % 4];
    const Int4Dequantizer<T> group(strips[strip].words[column]);
    UNROLL
    for (int j = 0; j < 4; j++) a[2 * strip + j / 2][j % 2 * 2 + lower] = group.pair(codes, j);
  }
}

// Partials travel as fragments: eight rows of the tile, of which each thread has a float4 with two rows of
// two columns.
constexpr int FRAGMENT_FLOATS = 8 * STREAMING_COLUMNS;

// Where in a fragment that float4 lies, for a warp, a lane's g and a pair of rows. The XOR avoids bank
// conflicts.
__device__ inline int fragment_place(int warp, int g, int pair) {
  return 4 * (64 * pair + 8 * warp + (g ^ warp % 4 ^ 2 * pair));
}
__device__ inline int own_fragment_place() {
  return fragment_place(threadIdx.x / 32, lane_row(), threadIdx.x % 4);
}

// What the epilogue needs besides the sums. It is fetched while they are made.
template <int M>
struct alignas(16) EpilogueFacts {
  Column constants[STREAMING_COLUMNS];
  struct alignas(16) Row {
    RowNorm norm;
    int out_row;
    float position;
  } rows[M];
  size_t cache_offsets[M];
};

// Finishes `count` rows from `first_row`. One warp fetches the facts, and then all eight run it. A lane takes
// four columns.
template <typename T, int M>
struct StreamingEpilogue {
  static constexpr int PAIRS = M <= 64 ? 1 : 2, ROWS = 2 * PAIRS;  // that a warp takes at once

  const GemmOp &op;
  EpilogueFacts<M> &facts;
  int first_row, count, first_column;
  int column = first_column + threadIdx.x % 32 * 4;

  using Values = float[ROWS][4];

  // Before the PDL wait.
  __device__ void fetch_constants() const {
    UNROLL
    for (int i = threadIdx.x % 32; i < STREAMING_COLUMNS; i += 32)
      facts.constants[i] = op.constants[first_column + i];
  }

  // After it. Four lanes take a row, and add up every fourth part of its statistics.
  __device__ void fetch_rows() const {
    constexpr int AT_ONCE = M <= 8 ? 1 : M <= 32 ? 2 : 4, IN_FLIGHT = M <= 32 ? 16 : 8;
    for (int base = lane_row(); base - lane_row() < count; base += 8 * AT_ONCE) {
      int rows[AT_ONCE], places[AT_ONCE], positions[AT_ONCE];
      float2 totals[AT_ONCE] = {};
      UNROLL
      for (int i = 0; i < AT_ONCE; i++) {
        const int row = first_row + min(base + 8 * i, count - 1);
        rows[i] = op.input_row(row);
        places[i] = appends(op.epilogue) ? op.step.places[row] : 0;
        positions[i] = appends(op.epilogue) ? op.step.rows[row].position : 0;
      }
      for (int first = threadIdx.x % 4; first < op.normed.parts; first += 4 * IN_FLIGHT) {
        float2 parts[AT_ONCE * IN_FLIGHT];
        UNROLL
        for (int i = 0; i < AT_ONCE * IN_FLIGHT; i++) {
          const int part = first + i % IN_FLIGHT * 4;
          parts[i] = part < op.normed.parts ? op.normed.sums[rows[i / IN_FLIGHT] * op.normed.parts + part]
                                            : float2{};
        }
        UNROLL
        for (int i = 0; i < AT_ONCE * IN_FLIGHT; i++) {
          totals[i / IN_FLIGHT].x += parts[i].x;
          totals[i / IN_FLIGHT].y += parts[i].y;
        }
      }
      UNROLL
      for (int i = 0; i < AT_ONCE; i++) {
        const RowNorm norm = op.row_norm(reduce_lanes<4>(totals[i].x), reduce_lanes<4>(totals[i].y));
        const int index = base + 8 * i, out_row = op.epilogue == EPILOGUE_STORE ? first_row + index : rows[i];
        if (threadIdx.x % 4 != 0 || index >= count) continue;
        facts.rows[index] = {op.normed.parts ? norm : RowNorm{}, out_row, static_cast<float>(positions[i])};
        facts.cache_offsets[index] = op.cache.offset(places[i]);
      }
    }
  }

  // For a warp's first rows, or those `later`.
  __device__ void load_residual(Values &residual, int later = 0) const {
    UNROLL
    for (int i = 0; i < ROWS; i++) {
      const int index = threadIdx.x / 32 * ROWS + later + i;
      const bool wanted = op.epilogue == EPILOGUE_ADD && stores(index);
      load_if(wanted, residual[i], op.float_out(op.input_row(wanted ? first_row + index : 0), column));
    }
  }

  // `load(split, at)` gives two floats of a split's fragments.
  template <typename Load>
  __device__ void run(Values &residual, int splits, Load load) const {
    switch (op.epilogue) {
      case EPILOGUE_GATE:
        return op.activation.erf ? run_as<EPILOGUE_GATE, true>(residual, splits, load)
                                 : run_as<EPILOGUE_GATE>(residual, splits, load);
      case EPILOGUE_ACTIVATE:
        return op.activation.erf ? run_as<EPILOGUE_ACTIVATE, true>(residual, splits, load)
                                 : run_as<EPILOGUE_ACTIVATE>(residual, splits, load);
      case EPILOGUE_STORE: return run_as<EPILOGUE_STORE>(residual, splits, load);
      case EPILOGUE_ADD: return run_as<EPILOGUE_ADD>(residual, splits, load);
      default: return run_as<EPILOGUE_APPEND>(residual, splits, load);  // with whatever comes before it
    }
  }

  template <Epilogue EPILOGUE, bool ERF = false, typename Load>
  __device__ void run_as(Values &residual, int splits, Load load) const {
    constexpr int APART = ROWS * STREAMING_WARPS;
    const auto constants = *reinterpret_cast<const Pack<Column, 4> *>(facts.constants + threadIdx.x % 32 * 4);
    const bool cached = EPILOGUE == EPILOGUE_APPEND && column >= op.stride;
    T *const typed_out = cached
                             ? static_cast<T *>(op.cache.data) + op.column_in_cache(column)
                             : static_cast<T *>(op.out) + (EPILOGUE == EPILOGUE_GATE ? column / 2 : column);
#pragma unroll 1
    for (int first = threadIdx.x / 32 * ROWS; first < count; first += APART) {
      Values values;
      typename EpilogueFacts<M>::Row rows[ROWS];
      combine(values, first, splits, load);
      UNROLL
      for (int i = 0; i < ROWS; i++) {
        rows[i] = facts.rows[min(first + i, count - 1)];
        UNROLL
        for (int j = 0; j < 4; j++) {
          values[i][j] = apply_constants(values[i][j], constants.at[j], rows[i].norm);
          if (EPILOGUE == EPILOGUE_ADD) values[i][j] += residual[i][j];
          if (EPILOGUE == EPILOGUE_ACTIVATE) values[i][j] = activate<ERF>(op.activation, values[i][j]);
        }
      }
      if (EPILOGUE == EPILOGUE_ADD) load_residual(residual, first / APART * APART + APART);
      if (EPILOGUE == EPILOGUE_APPEND && op.epilogue == EPILOGUE_HEAD_NORM)
        normalize_heads(values, constants.at);
      if (EPILOGUE == EPILOGUE_APPEND && op.epilogue != EPILOGUE_APPEND) {
        UNROLL
        for (int i = 0; i < 2 * ROWS; i++)
          rotate_pair(values[i / 2] + i % 2 * 2,
                      rotation(rows[i / 2].position * constants.at[i % 2 * 2].frequency));
      }
      if (EPILOGUE == EPILOGUE_STORE && op.best_keys) {
        send_argmax(values, first);
        continue;
      }
      UNROLL
      for (int i = 0; i < ROWS; i++) {
        float *x = values[i];
        const size_t at =
            cached ? facts.cache_offsets[min(first + i, count - 1)] : size_t(rows[i].out_row) * op.stride;
        if constexpr (EPILOGUE == EPILOGUE_GATE) {
          store_if(stores(first + i), typed_out + at,
                   round_pair<T>(activate<ERF>(op.activation, x[0]) * x[1],
                                 activate<ERF>(op.activation, x[2]) * x[3]));
        } else if constexpr (EPILOGUE == EPILOGUE_STORE || EPILOGUE == EPILOGUE_ADD) {
          store_floats_if<4>(stores(first + i), static_cast<float *>(op.out) + at + column, x);
          if (EPILOGUE == EPILOGUE_ADD) prescale(x, rows[i].out_row, stores(first + i), constants.at);
        } else {
          store_floats_if<4>(stores(first + i), typed_out + at, x);
        }
      }
    }
  }

  __device__ bool stores(int index) const { return index < count && column < op.n; }

  template <typename Load>
  __device__ void combine(Values &values, int first, int splits, Load load) const {
    const int lane = threadIdx.x % 32;
    int places[PAIRS];  // of column 0; the others are found by XOR
    UNROLL
    for (int pair = 0; pair < PAIRS; pair++)
      places[pair] = first / 8 * FRAGMENT_FLOATS +
                     fragment_place(lane / 4, lane % 2 * 4, first % 8 / 2 + pair) + lane % 4 / 2 * 2;
    memset(values, 0, sizeof values);
#pragma unroll 2
    for (int split = 0; split < splits; split++) {
      UNROLL
      for (int i = 0; i < 4 * PAIRS; i++) {
        const float2 two_rows = load(split, places[i / 4] ^ i % 4 * 4);
        values[i / 4 * 2][i % 4] += two_rows.x;
        values[i / 4 * 2 + 1][i % 4] += two_rows.y;
      }
    }
  }

  // Leaves the next norm its input, and this tile's part of its statistics.
  __device__ void prescale(const float *x, size_t row, bool inside, const Column (&constants)[4]) const {
    float scaled[4];
    UNROLL
    for (int j = 0; j < 4; j++) scaled[j] = x[j] * constants[j].next_gain;
    const bool wanted = inside && op.next.values;
    store_floats_if<4>(wanted, static_cast<T *>(op.next.values) + row * op.stride + column, scaled);
    const int lane = threadIdx.x % 32;
    const float total = part_of_statistics(x, inside);
    store_if(
        wanted && lane < 2,
        reinterpret_cast<float *>(op.next.sums + row * op.next.parts + first_column / STREAMING_COLUMNS) +
            lane,
        same_bits<uint32_t>(total));
  }

  __device__ void send_argmax(const Values &values, int first) const {
    UNROLL
    for (int i = 0; i < ROWS; i++) {
      Argmax argmax;
      UNROLL
      for (int j = 0; j < 4; j++) argmax.see(values[i][j], column + j, op.sampleable, op.n);
      argmax.send<32>(first + i < count, op.best_keys + first_row + first + i);
    }
  }

  __device__ void normalize_heads(Values &values, const Column (&constants)[4]) const {
    UNROLL
    for (float(&x)[4] : values) {
      float squares = x[0] * x[0] + x[1] * x[1] + (x[2] * x[2] + x[3] * x[3]);
      UNROLL
      for (int gap = 1; gap < 32; gap *= 2) {
        const float other = __shfl_xor_sync(ALL_LANES, squares, gap);
        squares += 4 * gap < op.cache.head_size ? other : 0;
      }
      const float scale = op.head_scale(squares);
      UNROLL
      for (int j = 0; j < 4; j++) x[j] *= op.is_value(column) ? 1 : scale * constants[j].head_gain;
    }
  }
};

// Calls body(T{}, W{}, the shape as a constant), for one of the first SHAPES of STREAMING_SHAPES.
template <int SHAPES, typename Body>
void with_streaming_types(const GemmOp &op, int shape, Body body) {
  with_16_bit_type(op.type, [&](auto value) {
    with_any_weight_type<decltype(value)>(op.weight_type, [&](auto weight) {
      with_index<SHAPES>(shape, [&](auto index) { body(value, weight, index); });
    });
  });
}
