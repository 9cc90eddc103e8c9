// The tile GEMM for sm_90a: persistent and warp-specialised.
//
// Each block stays on its multiprocessor and takes output tiles in turn. For each tile:
//   1. The producer, one thread of warpgroup 0, waits for an empty stage of a ring in shared memory. TMA then
//      fills it with 64 of k of the input and the weights, of which stacked blocks multicast a half each.
//      The ring's first round of weights comes before the PDL wait.
//   2. Two consumer warpgroups wait for a full stage, run wgmma on it, and release the stage before it.
//   3. They run the epilogue from their accumulators (tile_epilogue.cuh), while the producer fetches ahead.
// The consumers either share a tile, or ping-pong: each has its own, and one's epilogue hides under the
// other's loop. The producer's spare warps dequantize the next GEMM's weights, if those are INT8.
// With two splits, a cluster takes one tile and its blocks half of k each. Before step 3 they swap half of
// their sums, so that each finishes one warpgroup's rows.
#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/gemm/tile_epilogue.cuh"
#include "kernels/cuda/launchers.cuh"

template <int SLABS_, int COLUMNS_, bool PING_PONG_, int STACKED_, int SPLITS_>
struct Tiling {
  static constexpr int SLABS = SLABS_, COLUMNS = COLUMNS_, STACKED = STACKED_, SPLITS = SPLITS_;
  static constexpr int CLUSTER = STACKED * SPLITS;
  static constexpr bool PING_PONG = PING_PONG_;
  static constexpr int ROWS = 64 * SLABS * (PING_PONG ? 1 : 2);
  static constexpr int INPUT_BYTES = ROWS * TILE_ROW_BYTES,
                       STAGE_BYTES = INPUT_BYTES + COLUMNS * TILE_ROW_BYTES;
  static constexpr int CONSTANTS =
      COLUMNS + COLUMNS / 4;  // with a gap after each run, against bank conflicts
  static constexpr int CONSTANTS_BYTES = 2 * CONSTANTS * sizeof(Column), BARRIER_BYTES = 256;
  static constexpr int PARTIALS_BYTES = (SPLITS - 1) * 64 * COLUMNS * sizeof(float);
  static constexpr int OTHER_BYTES = CONSTANTS_BYTES + PARTIALS_BYTES + BARRIER_BYTES;
  static constexpr int STAGES_THAT_FIT = (227 * 1024 - OTHER_BYTES) / STAGE_BYTES;
  static constexpr int STAGES = STAGES_THAT_FIT < 12 ? STAGES_THAT_FIT : 12;
  static constexpr int SHARED_BYTES = STAGES * STAGE_BYTES + OTHER_BYTES;
  static_assert(COLUMNS % 32 == 0 && STAGE_BYTES % 1024 == 0);
  static_assert(SPLITS == 1 || (SPLITS == 2 && SLABS == 1 && !PING_PONG));

  int row_tiles, column_tiles;  // of a whole cluster
  // Tiles go down a band of rows, and then on to its next columns. Those that run together then share most of
  // their inputs and weights in L2. A narrow matrix is faster a row of tiles at a time.
  int band_tiles;

  __host__ __device__ explicit Tiling(const GemmOp &op)
      : row_tiles(blocks_of(op.m, ROWS * STACKED)),
        column_tiles(blocks_of(op.n, COLUMNS)),
        band_tiles(column_tiles <= 8 ? 1 : 1024 / (ROWS * STACKED)) {}

  __host__ __device__ int count() const { return row_tiles * column_tiles; }
  // A tile's first row and column.
  __device__ int2 corner(int tile) const {
    const int band = tile / (band_tiles * column_tiles), within = tile - band * band_tiles * column_tiles;
    const int height = min(band_tiles, row_tiles - band * band_tiles);
    return make_int2(((band * band_tiles + within % height) * STACKED + blockIdx.x % STACKED) * ROWS,
                     within / height * COLUMNS);
  }
  __device__ static int split() { return blockIdx.x / STACKED % SPLITS; }
  // Where this block's split of k starts, or with `next` the one after it.
  __device__ static int split_start(int k, bool next = false) {
    return k / TILE_K * (split() + next) / SPLITS * TILE_K;
  }
};

#if BUILT_FOR_HOPPER

template <typename Tiles>
struct Ring {
  char *stages;
  Column *constants;  // [2 warpgroups, CONSTANTS]
  float *partials;    // from the other split, as its threads held them
  Barrier *full, *empty, *partials_full;
  int stage = 0, phase = 0;

  __device__ Ring()
      : stages(dynamic_shared()),
        constants(reinterpret_cast<Column *>(stages + Tiles::STAGES * Tiles::STAGE_BYTES)),
        partials(reinterpret_cast<float *>(constants + 2 * Tiles::CONSTANTS)),
        full(reinterpret_cast<Barrier *>(partials + Tiles::PARTIALS_BYTES / sizeof(float))),
        empty(full + Tiles::STAGES),
        partials_full(empty + Tiles::STAGES) {}

  __device__ char *current() const { return stages + stage * Tiles::STAGE_BYTES; }
  __device__ float *my_partials() const { return partials + threadIdx.x % 128 * 4; }
  __device__ void next() {
    if (++stage < Tiles::STAGES) return;
    stage = 0;
    phase ^= 1;
  }
  __device__ void skip(int steps) {
    phase ^= (stage + steps) / Tiles::STAGES % 2;
    stage = (stage + steps) % Tiles::STAGES;
  }
  // Once a warp. Every stacked block writes into this stage, so each must hear.
  __device__ void release(int used) const {
    const int lane = threadIdx.x % 32;
    if (lane < Tiles::STACKED)
      Tiles::STACKED > 1 ? empty[used].arrive_in_block(Tiles::split() * Tiles::STACKED + lane)
                         : empty[used].arrive();
  }
};

template <int GROUP, typename Tiles>
__device__ inline void produce(Ring<Tiles> ring, const GemmOp &op, const CUtensorMap &inputs,
                               const CUtensorMap &weights) {
  constexpr int SHARE = Tiles::COLUMNS / Tiles::STACKED;
  static_assert(SHARE % GROUP == 0);
  const Tiles tiles(op);
  const int my_share = blockIdx.x % Tiles::STACKED * SHARE;
  const int begin = Tiles::split_start(op.k), end = Tiles::split_start(op.k, true);
  const auto fetch_weights = [&](const Ring<Tiles> &to, int at, int first_column) {
    to.full[to.stage].arrive_expecting(Tiles::STAGE_BYTES);
    tma_load_5d<Tiles::STACKED>(to.current() + Tiles::INPUT_BYTES + my_share * TILE_ROW_BYTES, &weights, at,
                                (first_column + my_share) / GROUP, to.full[to.stage], op.evicts_weights,
                                Tiles::split() * Tiles::STACKED);
  };
  const int first_tile = blockIdx.x / Tiles::CLUSTER;
  int fetched = begin;  // of k, in the first tile's weights
  const int first_column = tiles.corner(first_tile).y;
  for (Ring<Tiles> early = ring; !op.weight_is_copy && fetched < min(end, begin + Tiles::STAGES * TILE_K);
       fetched += TILE_K, early.next())
    fetch_weights(early, fetched, first_column);
  pdl_wait();
  for (int tile = first_tile; tile < tiles.count(); tile += gridDim.x / Tiles::CLUSTER, fetched = 0) {
    const int2 corner = tiles.corner(tile);
    for (int at = begin; at < end; at += TILE_K, ring.next()) {
      if (at >= fetched) {
        ring.empty[ring.stage].wait(ring.phase ^ 1);  // for the consumers to release it
        fetch_weights(ring, at, corner.y);
      }
      tma_load_2d(ring.current(), &inputs, at, corner.x, ring.full[ring.stage]);
    }
  }
}

// The spare warps have few loads in flight, and would outlast a short GEMM if each came from memory. So they
// first ask L2 for as much as it keeps beside the GEMM's own operands.
template <typename T>
__device__ inline void dequantize_next(const Dequantization &weights) {
  constexpr size_t MAX_PREFETCHED_BYTES = 12 << 20;
  constexpr int SPARE_THREADS = 96, LINE_BYTES = 128;
  const int worker = blockIdx.x * SPARE_THREADS + threadIdx.x - 32, workers = gridDim.x * SPARE_THREADS;
  const uint32_t prefetched = min(weights.bytes, MAX_PREFETCHED_BYTES);
  for (uint32_t at = worker * LINE_BYTES; at < prefetched; at += workers * LINE_BYTES)
    prefetch_line(weights.source + at);
  pdl_wait();
  dequantize_share<T>(weights, worker, workers);
}

// Warpgroup i of either split has the same rows, which split i finishes.
template <typename Tiles>
__device__ inline void send_partials(const float (&sums)[Tiles::COLUMNS / 2], const Ring<Tiles> &ring,
                                     int consumer) {
  const int owner = consumer * Tiles::STACKED + blockIdx.x % Tiles::STACKED;
  UNROLL
  for (int i = 0; i < Tiles::COLUMNS / 2; i += 4)
    send_to_block(owner, ring.my_partials() + 128 * i, sums + i, *ring.partials_full);
}

template <typename Tiles>
__device__ inline void add_partials(float (&sums)[Tiles::COLUMNS / 2], const Ring<Tiles> &ring) {
  if (threadIdx.x % 128 == 0) ring.partials_full->arrive_expecting(Tiles::PARTIALS_BYTES);
  ring.partials_full->wait(0);
  UNROLL
  for (int i = 0; i < Tiles::COLUMNS / 2; i += 4) {
    float theirs[4];
    load_floats<4>(theirs, ring.my_partials() + 128 * i);
    UNROLL
    for (int j = 0; j < 4; j++) sums[i + j] += theirs[j];
  }
}

enum { CONSTANTS_BARRIER = 1, ORDER_BARRIER = 3 };  // one of each for either warpgroup

template <typename T, Epilogue EPILOGUE, typename Tiles>
__device__ inline void consume(Ring<Tiles> ring, const GemmOp &op, int consumer) {
  constexpr int SLABS = Tiles::SLABS;
  const Tiles tiles(op);
  const int steps = (Tiles::split_start(op.k, true) - Tiles::split_start(op.k)) / TILE_K;
  const int clusters = gridDim.x / Tiles::CLUSTER;
  const int consumer_row = Tiles::PING_PONG ? 0 : consumer * 64 * SLABS;
  const bool finishes = Tiles::SPLITS == 1 || consumer == Tiles::split();  // else it loads no residual
  Column *constants = ring.constants + consumer * Tiles::CONSTANTS;
  int tile = blockIdx.x / Tiles::CLUSTER;
  if (Tiles::PING_PONG && consumer == 1) {
    tile += clusters;
    ring.skip(steps);
  }

  for (; tile < tiles.count(); tile += (Tiles::PING_PONG ? 2 : 1) * clusters) {
    const auto [first_row, first_column] = tiles.corner(tile);
    sync_threads(CONSTANTS_BARRIER + consumer, 128);
    for (int i = threadIdx.x % 128; i < Tiles::COLUMNS; i += 128)
      copy_async(constants + i + i / run_of(EPILOGUE), op.constants + first_column + i, true);
    commit_copies();
    TileEpilogue<T, EPILOGUE, SLABS, 64, Tiles::COLUMNS, 1> epilogue(
        op, finishes ? first_row + consumer_row + threadIdx.x / 32 % 4 * 16 : op.m, first_column);

    // A phase is one bit, so a warpgroup must not look at the ring before the other has passed its own tile.
    if (Tiles::PING_PONG && tile >= clusters) sync_threads(ORDER_BARRIER + consumer, 256);
    // The first wgmma overwrites them. But left unset, they make CUDA 12 serialise every wgmma, and the
    // largest tiles spill.
    float sums[SLABS][Tiles::COLUMNS / 2];
    if (__CUDACC_VER_MAJOR__ < 13 || SLABS * Tiles::COLUMNS > 192) memset(sums, 0, sizeof sums);
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; step++, ring.next()) {
      const uint64_t a = tile_descriptor(ring.current() + consumer_row * TILE_ROW_BYTES);
      const uint64_t b = tile_descriptor(ring.current() + Tiles::INPUT_BYTES);
      ring.full[ring.stage].wait(ring.phase);
      wgmma_begin();
      UNROLL
      for (int k = 0; k < TILE_K / 16; k++) {
        UNROLL
        for (int slab = 0; slab < SLABS; slab++) {
          wgmma<T>(sums[slab], a + slab * 64 * TILE_ROW_BYTES / 16 + 2 * k, b + 2 * k, step > 0 || k > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) ring.release(previous);
      previous = ring.stage;
    }
    if (Tiles::PING_PONG && tile + clusters < tiles.count())
      signal_threads(ORDER_BARRIER + 1 - consumer, 256);
    wgmma_wait<0>();
    ring.release(previous);
    UNROLL
    for (int slab = 0; slab < SLABS; slab++) wgmma_settle(sums[slab]);
    if (Tiles::PING_PONG) ring.skip(steps);

    wait_for_copies<0>();
    sync_threads(CONSTANTS_BARRIER + consumer, 128);
    if (!finishes) return send_partials(sums[0], ring, consumer);
    if (Tiles::SPLITS > 1) add_partials(sums[0], ring);
    epilogue.finish(sums, constants);
  }
}

#endif

template <typename T, Epilogue EPILOGUE, typename Tiles>
__global__ void __launch_bounds__(384, 1)
    hopper_kernel(const __grid_constant__ GemmOp op, const __grid_constant__ CUtensorMap inputs,
                  const __grid_constant__ CUtensorMap weights) {
#if BUILT_FOR_HOPPER
  pdl_launch_dependents();
  const Ring<Tiles> ring;
  if (threadIdx.x < Tiles::STAGES) {
    ring.full[threadIdx.x].init(1);
    ring.empty[threadIdx.x].init((Tiles::PING_PONG ? 4 : 8) * Tiles::STACKED);
    if (Tiles::SPLITS > 1 && threadIdx.x == 0) ring.partials_full->init(1);
    publish_barriers();
  }
  if (threadIdx.x == 32) {
    prefetch_tensor_map(&inputs);
    prefetch_tensor_map(&weights);
  }
  Tiles::CLUSTER > 1 ? sync_cluster() : __syncthreads();

  const int warpgroup = __shfl_sync(ALL_LANES, threadIdx.x / 128, 0);
  if (warpgroup == 0) {
    give_up_registers<40>();
    if (threadIdx.x == 0) {
      produce<4 * run_of(EPILOGUE)>(ring, op, inputs, weights);
    } else if (threadIdx.x >= 32 && op.dequantizes.dequantized) {
      dequantize_next<T>(op.dequantizes);
    }
    __syncwarp();
    if (Tiles::CLUSTER > 1) sync_cluster();  // a block's barriers must outlive its neighbour's arrivals
  } else {
    claim_registers<232>();
    pdl_wait();
    consume<T, EPILOGUE>(ring, op, warpgroup - 1);
    if (Tiles::CLUSTER > 1) sync_cluster();
  }
#endif
}

template <typename T, Epilogue EPILOGUE, typename Tiles>
static void launch_tiles(Stream &stream, const GemmOp &op) {
  const cuuint64_t depth = op.k, row_bytes = depth * sizeof(T);
  const cuuint64_t input_sizes[] = {depth, static_cast<cuuint64_t>(max_int(op.m, op.readable_rows))};
  const cuuint32_t input_box[] = {TILE_K, Tiles::ROWS};
  // The middle dimensions read each group of rows in the order of weight_row_for.
  constexpr int RUN = run_of(EPILOGUE), GROUP = 4 * RUN;
  const cuuint64_t weight_sizes[] = {depth, 2, 4, RUN / 2, static_cast<cuuint64_t>(blocks_of(op.n, GROUP))};
  const cuuint64_t weight_strides[] = {row_bytes, RUN * row_bytes, 2 * row_bytes, GROUP * row_bytes};
  const cuuint32_t weight_box[] = {TILE_K, 2, 4, RUN / 2, Tiles::COLUMNS / Tiles::STACKED / GROUP};
  const CUtensorMap inputs = tensor_map(stream, op.input, 2, input_sizes, &row_bytes, input_box);
  const CUtensorMap weights = tensor_map(stream, op.weight, 5, weight_sizes, weight_strides, weight_box);
  if (stream.status != cudaSuccess) return;
  const int tiles = Tiles(op).count();
  const int clusters =
      Tiles::SPLITS > 1 ? tiles : min_int(tiles, stream.gpu.multiprocessors / Tiles::CLUSTER);
  launch(stream, hopper_kernel<T, EPILOGUE, Tiles>,
         {dim3(clusters * Tiles::CLUSTER), 384, Tiles::SHARED_BYTES, Tiles::CLUSTER}, op, inputs, weights);
}

void gemm_hopper(Stream &stream, const GemmOp &op, const GemmLaunch &choice) {
  with_16_bit_type(op.type, [&](auto value) {
    using T = decltype(value);  // named here, since gcc 12.4 crashes on `value` in the innermost lambda
    with_index<COUNT_OF(HOPPER_SHAPES)>(choice.shape, [&](auto index) {
      constexpr int INDEX = decltype(index)::value;
      constexpr HopperShape S = HOPPER_SHAPES[INDEX];
      using Tiles = Tiling<S.slabs, S.columns, S.ping_pong, S.stacked, S.splits>;
      with_epilogue(op.epilogue, [&](auto epilogue) {
        constexpr Epilogue EPILOGUE = decltype(epilogue)::value;
        if constexpr (HOPPER_SHAPES[INDEX].has(EPILOGUE)) launch_tiles<T, EPILOGUE, Tiles>(stream, op);
      });
    });
  });
}
