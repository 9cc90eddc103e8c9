// The streaming GEMM (streaming.cuh) for sm_90a, with warps in three roles.
//   - A producer thread has TMA fill two rings: one of weights, and one of inputs, which come from L2.
//   - A second warp fetches what the epilogue needs.
//   - Two consumer warpgroups read the rings with wgmma.
// A tile's splits are a cluster. Each block finishes some of the rows, and the others send their partials of
// those into its shared memory. With SERIAL, one block runs the `serial_splits` in turn instead.
#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/gemm/streaming.cuh"

constexpr int MAX_RING_STAGES = 16;

// For the largest tiles the other roles have a whole warpgroup, so that it can pass its registers on.
__host__ __device__ constexpr int block_threads(int tile_rows) {
  return STREAMING_THREADS + (tile_rows > 192 ? 128 : 64);
}

template <int M>
struct StreamingState {
  EpilogueFacts<M> facts;
  uint64_t ring_barriers[3][MAX_RING_STAGES], epilogue_barrier;
};

// Shared memory starts with the rings. The partials follow those if there is room. Otherwise they overwrite
// them, from offset 0, and the cluster must first wait for every ring to drain.
struct SharedLayout {
  RingDepths depths;
  int partials_at, state_at;
};

template <typename W, int M>
static SharedLayout lay_out(const Gpu &gpu, RingDepths depths, bool alone, int k, int cluster) {
  const auto ring_bytes = [&] {
    return depths.weights * WEIGHT_STAGE_BYTES<W> + depths.inputs * M * TILE_ROW_BYTES;
  };
  // The ring keeps its room, whatever the size of a stage.
  depths.weights =
      min_int(depths.weights * WEIGHT_STAGE_BYTES<half> / WEIGHT_STAGE_BYTES<W>, MAX_RING_STAGES);
  const int planned = ring_bytes(), room = alone ? gpu.shared_bytes - sizeof(StreamingState<M>) : planned;
  depths.weights = min_int(depths.weights, blocks_of(k, TILE_K * STAGE_STEPS<W> * cluster));
  const int end = ring_bytes() + round_up(M / 8, cluster) * FRAGMENT_FLOATS * sizeof(float);
  return end <= room ? SharedLayout{depths, ring_bytes(), max_int(planned, end)}
                     : SharedLayout{depths, 0, planned};
}

#if BUILT_FOR_HOPPER

// A place in a ring, and the parity of its barrier's phase.
struct Cursor {
  int slot = 0, phase = 0;

  __device__ void advance(int depth) {
    if (++slot < depth) return;
    slot = 0;
    phase ^= 1;
  }
};

template <typename W, int M>
struct Rings {
  static constexpr int INPUT_BYTES = M * TILE_ROW_BYTES;

  RingDepths depths;
  StreamingState<M> &state;
  // One release for each step frees its input, and with a stage's last step its weights.
  Barrier *weights_full = reinterpret_cast<Barrier *>(state.ring_barriers[0]);
  Barrier *input_full = reinterpret_cast<Barrier *>(state.ring_barriers[1]);
  Barrier *step_empty = reinterpret_cast<Barrier *>(state.ring_barriers[2]);
  Cursor weight_at = {}, input_at = {};  // of this thread, in its role
  int unreleased = -1;

  __device__ char *weights(int slot) const { return dynamic_shared() + slot * WEIGHT_STAGE_BYTES<W>; }
  __device__ char *input(int slot) const { return weights(depths.weights) + slot * INPUT_BYTES; }

  __device__ void produce(const StreamingBlock<W, M> &block, const CUtensorMap &input_map,
                          const CUtensorMap &weight_map, const GemmOp &op) {
    const int m = op.m, steps = block.stages * STAGE_STEPS<W>,
              input_bytes = rows_per_tile(m, M) * TILE_ROW_BYTES;
    const uint64_t policy = l2_policy(op.evicts_weights);
    Cursor released;
    int stage = 0, step = 0;
    const auto fetch_weights = [&] {
      weights_full[weight_at.slot].arrive_expecting(WEIGHT_STAGE_BYTES<W>);
      if constexpr (IS_INT4<W>) {
        copy_bulk(weights(weight_at.slot), block.int4_stage(op, stage++), WEIGHT_STAGE_BYTES<W>,
                  weights_full[weight_at.slot], policy);
      } else {
        tma_load_2d(weights(weight_at.slot), &weight_map, (block.first_stage + stage++) * TILE_K,
                    block.first_column, weights_full[weight_at.slot], policy);
      }
      weight_at.advance(depths.weights);
    };
    const auto fetch_input = [&] {
      input_full[input_at.slot].arrive_expecting(input_bytes);
      tma_load_2d(input(input_at.slot), &input_map, block.k_at(step++), block.first_row,
                  input_full[input_at.slot]);
      input_at.advance(depths.inputs);
    };
    // The next kernel's blocks fill their rings as they start. That is best done as this kernel's own reads
    // run out, unless it has so few rows that latency counts for more.
    if (M == 8) pdl_launch_dependents();
    while (stage < min(depths.weights, block.stages)) fetch_weights();
    pdl_wait();
    while (step < min(depths.inputs, steps)) fetch_input();
    for (int done = 1; step < steps || stage < block.stages; done++) {
      if (stage + 3 >= block.stages) pdl_launch_dependents();
      step_empty[released.slot].wait(released.phase);
      released.advance(depths.inputs);
      if (step < steps) fetch_input();
      if (done % STAGE_STEPS<W> == 0 && stage < block.stages) fetch_weights();
    }
    pdl_launch_dependents();
  }

  // Adds the next `stages` to the sums. PIECES wgmmas, of the four in a step, are committed together.
  template <typename T, int PIECES>
  __device__ void consume(float (&sums)[M / 2], int stages) {
    // Where wgmma or dequantizing takes long, they run on while the next are prepared, and a step is released
    // late.
    constexpr int PENDING = IS_QUANTIZED<W> || M > 64;
    __builtin_assume(stages > 0);  // a path around the loop would make the assembler serialise every wgmma
    uint32_t operands[2][PIECES][4];
#pragma unroll 1
    for (int stage = 0; stage < stages; stage++, weight_at.advance(depths.weights)) {
      const char *tile = weights(weight_at.slot);
      weights_full[weight_at.slot].wait(weight_at.phase);
      UNROLL
      for (int first = 0; first < 4 * STAGE_STEPS<W>; first += PIECES) {
        auto &a = operands[first / PIECES % 2];
        if constexpr (IS_QUANTIZED<W>)
          load_weight_operands<T, W>(a, weight_at.slot * WEIGHT_STAGE_BYTES<W>, first);
        const uint64_t mine = tile_descriptor(tile + threadIdx.x / 128 * 64 * TILE_ROW_BYTES);
        const uint64_t b = tile_descriptor(input(input_at.slot)) + first % 4 * 2;
        if (first % 4 == 0) input_full[input_at.slot].wait(input_at.phase);
        wgmma_begin();
        UNROLL
        for (int k = 0; k < PIECES; k++) {
          if constexpr (IS_QUANTIZED<W>) {
            wgmma_registers<T, false>(sums, a[k], b + 2 * k, true);
          } else {
            wgmma<T>(sums, mine + 2 * k, b + 2 * k, true);
          }
        }
        wgmma_commit();
        wgmma_wait<PENDING>();
        const int finished = PENDING ? unreleased : input_at.slot;
        if (first % 4 == 0 && threadIdx.x % 32 == 0 && finished >= 0) step_empty[finished].arrive();
        unreleased = input_at.slot;
        if ((first + PIECES) % 4 == 0) input_at.advance(depths.inputs);
      }
    }
    wgmma_wait<0>();
    wgmma_settle(sums);
  }
};

#endif

template <typename T, typename W, int M, bool PAIRS, bool SERIAL>
__global__ void __launch_bounds__(block_threads(M), PAIRS ? 2 : 1)
    streaming_hopper_kernel(const __grid_constant__ GemmOp op, const __grid_constant__ CUtensorMap input_map,
                            const __grid_constant__ CUtensorMap weight_map, const SharedLayout layout,
                            const int serial_splits) {
#if BUILT_FOR_HOPPER
  constexpr int CONSUMERS_BARRIER = 1;
  Rings<W, M> rings = {layout.depths,
                       *reinterpret_cast<StreamingState<M> *>(dynamic_shared() + layout.state_at)};
  // It waits for the facts and for the other splits' partials.
  Barrier &epilogue_ready = *reinterpret_cast<Barrier *>(&rings.state.epilogue_barrier);
  const StreamingBlock<W, M> block(op);
  if (threadIdx.x < MAX_RING_STAGES) {
    rings.weights_full[threadIdx.x].init(1);
    rings.input_full[threadIdx.x].init(1);
    rings.step_empty[threadIdx.x].init(STREAMING_WARPS);
    if (threadIdx.x == 0) epilogue_ready.init(32);
    publish_barriers();
  }
  if (threadIdx.x == STREAMING_THREADS) {
    if (!IS_INT4<W>) prefetch_tensor_map(&weight_map);
    prefetch_tensor_map(&input_map);
  }
  __syncthreads();
  const bool overwrites_rings = layout.partials_at == 0;
  if (!overwrites_rings && gridDim.x > 1) arrive_in_cluster();  // this block's barriers exist
  // Each split finishes `share` fragments. Rows travel in pairs.
  const int splits = gridDim.x, split = blockIdx.x, share = blocks_of(blocks_of(block.rows, 8), splits);
  const int count = max(min(8 * share, block.rows - 8 * share * split), 0);
  const StreamingEpilogue<T, M> epilogue = {op, rings.state.facts, block.first_row + 8 * share * split, count,
                                            block.first_column};

  if (const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0); warp >= STREAMING_WARPS) {
    if constexpr (M > 192) give_up_registers<104>();
    if (warp == STREAMING_WARPS) {
      if (threadIdx.x % 32 == 0) rings.produce(block, input_map, weight_map, op);
    } else if (warp == STREAMING_WARPS + 1 && count > 0) {
      epilogue.fetch_constants();
      pdl_wait();
      epilogue.fetch_rows();
      const int bytes = (splits - 1) * blocks_of(count, 2) * STREAMING_COLUMNS * sizeof(float2);
      epilogue_ready.arrive_expecting(bytes / 32);
    }
    return;
  }

  if constexpr (M > 192) claim_registers<200>();
  pdl_wait();
  typename StreamingEpilogue<T, M>::Values residual;
  constexpr bool SPARE_REGISTERS = !SERIAL && (!PAIRS || M <= 64);
  if (SPARE_REGISTERS) epilogue.load_residual(residual);
  float sums[M / 2] = {};
  constexpr int PIECES = IS_QUANTIZED<W> && !SPARE_REGISTERS ? 2 : 4;
  if constexpr (SERIAL) {
#pragma unroll 1
    for (int turn = 0; turn < serial_splits; turn++) {
      float partial[M / 2] = {};
      rings.template consume<T, PIECES>(
          partial, block.stages * (turn + 1) / serial_splits - block.stages * turn / serial_splits);
      UNROLL
      for (int i = 0; i < M / 2; i++) sums[i] += partial[i];
    }
  } else {
    rings.template consume<T, PIECES>(sums, block.stages);
  }

  if (!SPARE_REGISTERS) epilogue.load_residual(residual);
  if (overwrites_rings) splits > 1 ? arrive_in_cluster() : sync_threads(CONSUMERS_BARRIER, STREAMING_THREADS);
  if (splits > 1) wait_for_cluster();
  float *partials =
      reinterpret_cast<float *>(dynamic_shared() + layout.partials_at);  // [splits, share] fragments
  float *mine = partials + split * share * FRAGMENT_FLOATS + own_fragment_place();
  int owner = 0, index = 0;
  UNROLL
  for (int i = 0; i < M / 8; i++) {
    if (8 * i + lane_col() < block.rows) {
      float *to = mine + index * FRAGMENT_FLOATS;
      owner == split ? store_floats<4>(to, sums + 4 * i)
                     : send_to_block(owner, to, sums + 4 * i, epilogue_ready);
    }
    index = index + 1 == share ? 0 : index + 1;
    owner += index == 0;
  }
  if (count == 0) return;
  sync_threads(CONSUMERS_BARRIER, STREAMING_THREADS);
  epilogue_ready.wait(0);
  epilogue.run(residual, splits, [&](int from, int at) {
    return *reinterpret_cast<const float2 *>(partials + from * share * FRAGMENT_FLOATS + at);
  });
#endif
}

void gemm_streaming_hopper(Stream &stream, const GemmOp &op, const GemmLaunch &choice) {
  const auto map_of = [&](const void *data, cuuint64_t rows, cuuint64_t row_bytes, cuuint32_t box_rows) {
    const cuuint64_t sizes[] = {row_bytes / 2, rows};
    const cuuint32_t box[] = {TILE_K, box_rows};
    return tensor_map(stream, data, 2, sizes, &row_bytes, box);
  };
  const StreamingShape &shape = STREAMING_SHAPES[choice.shape];
  const CUtensorMap inputs =
      map_of(op.input, op.m, op.k * dtype_bytes(op.type), rows_per_tile(op.m, shape.rows));
  const CUtensorMap weights =
      op.weight_type == DTYPE_I4
          ? CUtensorMap{}
          : map_of(op.weight, op.n, op.k * dtype_bytes(op.weight_type), STREAMING_COLUMNS);
  if (stream.status != cudaSuccess) return;
  with_streaming_types<COUNT_OF(STREAMING_SHAPES)>(
      op, choice.shape, [&](auto value, auto weight, auto index) {
        constexpr StreamingShape S = STREAMING_SHAPES[decltype(index)::value];
        constexpr int M = S.rows;
        using W = decltype(weight);
        constexpr bool PAIRS = S.pairs(IS_QUANTIZED<W>);
        const int cluster = choice.serial ? 1 : choice.splits;
        const SharedLayout layout =
            lay_out<W, M>(stream.gpu, choice.alone ? shape.alone : shape.paired, choice.alone, op.k, cluster);
        const Grid grid = {dim3(cluster, blocks_of(op.m, M) * blocks_of(op.n, STREAMING_COLUMNS)),
                           block_threads(M), layout.state_at + sizeof(StreamingState<M>), cluster, 100};
        using T = decltype(value);
        constexpr bool SERIAL = decltype(index)::value == SERIAL_HOPPER_SHAPE;
        const auto serial = streaming_hopper_kernel<T, W, M, (PAIRS && !SERIAL), SERIAL>;
        const auto clustered = streaming_hopper_kernel<T, W, M, PAIRS, false>;
        launch(stream, choice.serial ? serial : clustered, grid, op, inputs, weights, layout, choice.splits);
      });
}
