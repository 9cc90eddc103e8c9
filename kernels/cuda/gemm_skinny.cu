// The product for decoding: a few rows against weights that are read once. A step is a chain of these, each
// too small to be limited by anything but latency, so a block loads its weights into registers while earlier
// kernels still run, and after the wait does the least it can: load the input straight into mma operands,
// multiply, add up its warps' shares of the depth, and finish.
//
// A dot product does not mind the order of its terms, so each lane takes 16 neighbouring bytes of weights and
// the inputs that match them, and nothing passes through shared memory on the way in.
#include "kernels/cuda/kernels.cuh"

// The rows' norms, from their partial sums. A single row gets all 32 lanes; more get eight each.
__device__ inline void gather_norms(RowNorm *norms, const Linear &op, int first_row, int rows, int warp,
                                    int warps) {
  constexpr int AT_ONCE = 6;
  const int lanes = rows == 1 ? 32 : 8, lane = threadIdx.x % 32, parts = op.normed.parts;
  for (int first = warp * 4; first < rows; first += warps * 4) {
    const int row = first + (rows == 1 ? 0 : lane / 8);
    const float2 *sums = op.normed.sums + size_t(op.input_row(first_row + min(row, rows - 1))) * parts;
    float sum = 0, squares = 0;
    for (int part = lane & (lanes - 1); part < parts; part += AT_ONCE * lanes) {
      float2 pieces[AT_ONCE];
      UNROLL
      for (int i = 0; i < AT_ONCE; i++)
        pieces[i] = part + i * lanes < parts ? sums[part + i * lanes] : float2{};
      UNROLL
      for (const float2 &piece : pieces) sum += piece.x, squares += piece.y;
    }
    const RowNorm norm = rows == 1 ? op.row_norm(reduce_lanes(sum), reduce_lanes(squares))
                                   : op.row_norm(reduce_lanes<8>(sum), reduce_lanes<8>(squares));
    if ((lane & (lanes - 1)) == 0 && row < rows) norms[row] = norm;
  }
}

// One warp's share of the depth: CHUNKS runs of 64, of which a lane holds two runs of eight.
template <typename T, typename W, int COLUMN_TILES, int CHUNKS, int ROW_TILES>
struct Operands {
  static constexpr bool INT8 = sizeof(W) == 1;
  static constexpr int SLABS = (ROW_TILES + 1) / 2;  // of mma's 16 rows

  uint4 weights[COLUMN_TILES][CHUNKS][INT8 ? 1 : 2];
  uint4 inputs[ROW_TILES][CHUNKS][2];

  __device__ static int depth_of(int chunk, int run) {
    return chunk * 64 + (INT8 ? threadIdx.x % 4 * 16 + run * 8 : run * 32 + threadIdx.x % 4 * 8);
  }

  __device__ void load_weights(const Linear &op, int first_column, int first_chunk) {
    UNROLL
    for (int tile = 0; tile < COLUMN_TILES; tile++) {
      const int column =
          min(first_column + tile * 8 + static_cast<int>(threadIdx.x % 32 / 4), op.columns - 1);
      const W *row = static_cast<const W *>(op.weight) + size_t(column) * op.depth;
      UNROLL
      for (int chunk = 0; chunk < CHUNKS; chunk++) {
        UNROLL
        for (int run = 0; run < (INT8 ? 1 : 2); run++) {
          const int at = depth_of(first_chunk + chunk, run);
          weights[tile][chunk][run] = at < op.depth ? load_streaming(row + at) : uint4{};
        }
      }
    }
  }

  // `rows` has NULL for a row past the batch.
  __device__ void load_inputs(const T *const (&rows)[ROW_TILES], int depth, int first_chunk) {
    UNROLL
    for (int tile = 0; tile < ROW_TILES; tile++) {
      UNROLL
      for (int i = 0; i < 2 * CHUNKS; i++) {
        const int at = depth_of(first_chunk + i / 2, i % 2);
        inputs[tile][i / 2][i % 2] =
            rows[tile] && at < depth ? *reinterpret_cast<const uint4 *>(rows[tile] + at) : uint4{};
      }
    }
  }

  __device__ uint4 weight_run(int tile, int chunk, int run) const {
    if constexpr (INT8) {
      const uint4 bytes = weights[tile][chunk][0];
      const uint2 low = widen_int8<T>(run ? bytes.z : bytes.x), high = widen_int8<T>(run ? bytes.w : bytes.y);
      return make_uint4(low.x, low.y, high.x, high.y);
    } else {
      return weights[tile][chunk][run];
    }
  }

  // With one tile, two chains of mma halve the latency; sums[1] is then the second.
  static constexpr int CHAINS = COLUMN_TILES * SLABS == 1 ? 2 : 1;

  __device__ void multiply(float (&sums)[CHAINS][SLABS][COLUMN_TILES][4]) const {
    UNROLL
    for (int i = 0; i < 2 * CHUNKS; i++) {
      UNROLL
      for (int tile = 0; tile < COLUMN_TILES; tile++) {
        const uint4 w = weight_run(tile, i / 2, i % 2);
        UNROLL
        for (int slab = 0; slab < SLABS; slab++) {
          const uint4 top = inputs[2 * slab][i / 2][i % 2];
          const uint4 bottom = ROW_TILES > 1 ? inputs[(2 * slab + 1) % ROW_TILES][i / 2][i % 2] : uint4{};
          mma<T>(sums[0][slab][tile], {top.x, bottom.x, top.y, bottom.y}, w.x, w.y);
          mma<T>(sums[CHAINS - 1][slab][tile], {top.z, bottom.z, top.w, bottom.w}, w.z, w.w);
        }
      }
    }
  }
};

// One element of the result, and what finishing it needs from memory.
struct Element {
  int row, column;
  bool inside;
  size_t in_cache;
  float residual;
};

// The whole warp calls it. Runs of COLUMNS lanes hold one row of a tile.
template <typename T, int COLUMNS>
__device__ inline void finish_element(const Linear &op, const Element &at, float value, float next_gain) {
  if (op.finish == Finish::ADD) {
    value = at.inside ? value + at.residual : 0;
    if (at.inside) *op.float_out(at.row, at.column) = value;
    if (!op.next.values) return;
    if (at.inside)
      static_cast<T *>(op.next.values)[size_t(at.row) * op.stride + at.column] =
          static_cast<T>(value * next_gain);
    const float2 total = make_float2(reduce_lanes<COLUMNS>(value), reduce_lanes<COLUMNS>(value * value));
    if (at.inside && at.column % COLUMNS == 0)
      op.next.sums[at.row * op.next.parts + at.column / COLUMNS] = total;
  } else if (at.inside && op.finish == Finish::STORE) {
    *op.float_out(at.row, at.column) = value;
  } else if (at.inside) {
    if (op.finish == Finish::ACTIVATE) {
      value =
          op.activation.erf ? activate<true>(op.activation, value) : activate<false>(op.activation, value);
    }
    *op.typed_out<T>(at.row, at.column, at.in_cache) = static_cast<T>(value);
  }
}

// Block (x, y) takes row group y, and column tiles x, x + gridDim.x, ... The first `warps` warps multiply.
template <typename T, typename W, int COLUMN_TILES, int CHUNKS, int ROW_TILES, int MAX_WARPS, bool LOOPS>
__global__ void __launch_bounds__(32 * MAX_WARPS) skinny_kernel(const Linear op, const int warps) {
#if BUILT_CAPABILITY >= 80
  using Held = Operands<T, W, COLUMN_TILES, CHUNKS, ROW_TILES>;
  constexpr int COLUMNS = 8 * COLUMN_TILES, ROWS = 8 * ROW_TILES;
  start_next_kernel();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int first_row = blockIdx.y * ROWS, rows = min(ROWS, op.rows - first_row);
  const int chunks = op.depth / 64, round_chunks = warps * CHUNKS, column_step = gridDim.x * COLUMNS;
  const int elements = rows * COLUMNS;
  RowNorm *norms = reinterpret_cast<RowNorm *>(dynamic_shared());  // [ROWS]
  float *shares = reinterpret_cast<float *>(norms + ROWS);         // [warps, rows, COLUMNS]

  Held held;
  int first_column = blockIdx.x * COLUMNS;
  held.load_weights(op, first_column, warp < warps ? warp * CHUNKS : chunks);
  const T *input_rows[ROW_TILES];
  UNROLL
  for (int tile = 0; tile < ROW_TILES; tile++) {
    const int row = tile * 8 + lane / 4;
    input_rows[tile] =
        row < rows ? static_cast<const T *>(op.input) + size_t(op.input_row(first_row + row)) * op.depth
                   : nullptr;
  }
  const auto locate = [&](int index) {
    Element at = {first_row + index / COLUMNS, first_column + index % COLUMNS, false, 0, 0};
    at.inside = index < elements && at.column < op.columns;
    if (at.inside) at.in_cache = op.cache_offset(at.row);
    return at;
  };
  const auto load_residual = [&](Element &at) {
    if (op.finish == Finish::ADD && at.inside) at.residual = *op.float_out(at.row, at.column);
  };
  Element mine = locate(threadIdx.x);
  Column constants = op.constants[mine.column];

  EarlyLoads early;
  early.hold(held.weights);
  early.hold(input_rows);
  early.hold(mine.in_cache);
  early.hold(constants);
  early.finish(op.sink);
  wait_for_inputs();

  if (warp < warps) held.load_inputs(input_rows, op.depth, warp * CHUNKS);
  load_residual(mine);
  if (warp >= warps) gather_norms(norms, op, first_row, rows, warp - warps, blockDim.x / 32 - warps);
  if (threadIdx.x == blockDim.x - 1) {
    prefetch_share(op.lookahead, blockIdx.y * gridDim.x + blockIdx.x, gridDim.x * gridDim.y);
  }

  for (;;) {
    const bool last = !LOOPS || first_column + column_step >= op.columns;
    if (warp < warps) {
      float sums[Held::CHAINS][Held::SLABS][COLUMN_TILES][4] = {};
      held.multiply(sums);
      for (int round = round_chunks; LOOPS && round < chunks; round += round_chunks) {
        held.load_weights(op, first_column, round + warp * CHUNKS);
        held.load_inputs(input_rows, op.depth, round + warp * CHUNKS);
        held.multiply(sums);
      }
      UNROLL
      for (int i = 0; i < ROW_TILES * COLUMN_TILES; i++) {
        const int row_tile = i / COLUMN_TILES, tile = i % COLUMN_TILES, row = row_tile * 8 + lane / 4;
        float pair[2] = {};
        UNROLL
        for (int j = 0; j < 2 * Held::CHAINS; j++)
          pair[j % 2] += sums[j / 2][row_tile / 2][tile][row_tile % 2 * 2 + j % 2];
        if (row < rows)
          store_floats<2>(shares + warp * elements + row * COLUMNS + tile * 8 + lane % 4 * 2, pair);
      }
      if (!last) {
        held.load_weights(op, first_column + column_step, warp * CHUNKS);
        if (round_chunks < chunks) held.load_inputs(input_rows, op.depth, warp * CHUNKS);
      }
    }
    __syncthreads();

    for (int index = threadIdx.x; index - lane < elements;) {
      const int safe = min(index, elements - 1);
      float halves[2] = {};
      UNROLL
      for (int i = 0; i < MAX_WARPS; i++) halves[i % 2] += i < warps ? shares[i * elements + safe] : 0;
      const RowNorm norm = op.normed.parts ? norms[safe / COLUMNS] : RowNorm{};
      finish_element<T, COLUMNS>(op, mine, apply_constants(halves[0] + halves[1], constants, norm),
                                 constants.next_gain);
      index += blockDim.x;
      if (index - lane < elements) load_residual(mine = locate(index));
    }
    if (last) return;
    first_column += column_step;
    load_residual(mine = locate(threadIdx.x));
    constants = op.constants[mine.column];
    __syncthreads();
  }
#endif
}

int multiply_skinny(Queue &queue, Linear op, const LinearChoice &choice) {
  const SkinnyShape shape = SKINNY_SHAPES[choice.shape];
  const int columns = 8 * shape.column_tiles, rows = min_int(8 * shape.row_tiles, op.rows);
  const int extra_warps = op.normed.parts ? shape.norm_warps(rows) : 0,
            shares = blocks_of(op.depth / 64, shape.chunks);
  const int warps = blocks_of(shares, blocks_of(shares, shape.warps - extra_warps));
  const int tiles = blocks_of(op.columns, columns);
  const int turns = shape.loops && choice.blocks ? blocks_of(tiles, choice.blocks) : 1;
  const Grid grid = {dim3(blocks_of(tiles, turns), blocks_of(op.rows, rows)), 32 * (warps + extra_warps),
                     8 * shape.row_tiles * sizeof(RowNorm) + sizeof(float) * warps * rows * columns};
  op.next.parts = tiles;
  with_16_bit_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_weight_type<T>(op.weight_type, [&](auto weight) {
      with_index<COUNT_OF(SKINNY_SHAPES)>(choice.shape, [&](auto index) {
        constexpr SkinnyShape S = SKINNY_SHAPES[decltype(index)::value];
        launch(queue,
               skinny_kernel<T, decltype(weight), S.column_tiles, S.chunks, S.row_tiles, S.warps, S.loops>,
               grid, op, warps);
      });
    });
  });
  return tiles;
}
