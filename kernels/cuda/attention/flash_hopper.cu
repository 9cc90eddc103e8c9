// Causal flash attention for sm_90a. Each consumer warpgroup takes 64 query rows of one head, and a block's
// consumers share the pages, which a producer thread fetches through TMA into a ring. Turn i of the pipeline:
//   1. starts S = Q K' on page i, and O += P V on page i - 1;
//   2. waits for S alone, masks it, and takes its online softmax while P V still runs;
//   3. waits for O, rescales it if a row's maximum rose, and rounds S to the next turn's P.
// So a stage of the ring holds the keys of page i with the values of page i - 1.
#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/common/hopper.cuh"

constexpr int PAGE_STAGES = 4;

#if BUILT_FOR_HOPPER

template <typename T, int PANELS>
__device__ inline void start_scores(Panel &scores, const Operand (&query)[PANELS], const char *keys) {
  const uint64_t tile = tile_descriptor(keys);
  wgmma_begin();
  UNROLL
  for (int i = 0; i < PANELS * 4; i++) {
    wgmma_registers<T, false>(scores, query[i / 4][i % 4], tile + i / 4 * PANEL_BYTES / 16 + i % 4 * 2,
                              i > 0);
  }
  wgmma_commit();
}

template <typename T, int PANELS>
__device__ inline void start_sums(Panel (&sums)[PANELS], const Operand &weights, const char *values) {
  const uint64_t tile = tile_descriptor(values);
  wgmma_begin();
  UNROLL
  for (int i = 0; i < PANELS * 4; i++) {
    const int offset = i % PANELS * PANEL_BYTES + i / PANELS * 16 * TILE_ROW_BYTES;
    wgmma_registers<T, true>(sums[i % PANELS], weights[i / PANELS], tile + offset / 16, true);
  }
  wgmma_commit();
}

// A page may hold NaN past the context, which a weight of 0 would not hide.
template <int PANELS>
__device__ inline void clear_values(char *values, int first_token) {
  for (int i = first_token * 8 + threadIdx.x % 128; i < PAGE_TOKENS * 8; i += 128) {
    UNROLL
    for (int panel = 0; panel < PANELS; panel++)
      reinterpret_cast<uint4 *>(values + panel * PANEL_BYTES)[i] = {};
  }
  publish_to_wgmma();
  sync_threads(1 + threadIdx.x / 128, 128);
}

#endif

// Issuing a turn's copies takes a third of the turn, so the producer has a warp of its own where latency
// counts. Beside two warpgroups, a ninth warp would leave them too few registers.
__host__ __device__ constexpr int flash_threads(int warpgroups) { return warpgroups == 1 ? 160 : 256; }

template <typename T, int PANELS, int WARPGROUPS, bool WINDOWED>
__global__ void __launch_bounds__(flash_threads(WARPGROUPS), PANELS == 1 ? 4 - WARPGROUPS : 1)
    hopper_flash_kernel(const __grid_constant__ Attention op, const __grid_constant__ CUtensorMap cache) {
#if BUILT_FOR_HOPPER
  using Tile = AttentionTile<T, PANELS, WINDOWED>;
  constexpr int THREADS = flash_threads(WARPGROUPS);
  constexpr bool PRODUCER_CONSUMES = THREADS == 128 * WARPGROUPS;
  constexpr int LEAD =
      PAGE_STAGES - 2;  // of such a producer, in turns: it then seldom waits for the other warpgroup
  pdl_launch_dependents();
  const auto stage = [&](unsigned turn) {
    return dynamic_shared() + turn % PAGE_STAGES * 2 * Tile::PAGE_BYTES;
  };
  Barrier *full = reinterpret_cast<Barrier *>(dynamic_shared() + PAGE_STAGES * 2 * Tile::PAGE_BYTES),
          *empty = full + PAGE_STAGES;
  if (threadIdx.x < PAGE_STAGES) {
    full[threadIdx.x].init(1);
    empty[threadIdx.x].init(4 * WARPGROUPS);
    publish_barriers();
  }
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
  const bool produces = threadIdx.x == THREADS - 32;  // in or after the warpgroup with the most pages
  if (produces) prefetch_tensor_map(&cache);
  const Tile block(op);
  const int all_pages = block.page_count();
  const int pages = min(blocks_of(block.tile.position + warp / 4 * 64 + 64, PAGE_TOKENS), all_pages);

  // In the tensor map a row is one token of one head.
  const int page_rows = 2 * op.cache.kv_heads * PAGE_TOKENS, head_row = op.kv_head(block.head) * PAGE_TOKENS;
  int page = block.pages[0], previous_page = 0;
  const auto produce = [&](unsigned turn) {
    const int at = turn;
    Barrier &barrier = full[turn % PAGE_STAGES];
    if (turn >= PAGE_STAGES) empty[turn % PAGE_STAGES].wait((turn / PAGE_STAGES - 1) % 2);
    barrier.arrive_expecting(((at < all_pages) + (at > 0)) * Tile::PAGE_BYTES);
    UNROLL
    for (int panel = 0; panel < PANELS; panel++) {
      char *keys = stage(turn) + panel * PANEL_BYTES;
      if (at < all_pages) tma_load_2d(keys, &cache, panel * 64, page * page_rows + head_row, barrier);
      if (at > 0)
        tma_load_2d(keys + Tile::PAGE_BYTES, &cache, panel * 64,
                    previous_page * page_rows + page_rows / 2 + head_row, barrier);
    }
    previous_page = page;
    page = block.pages[min(at + 1, all_pages - 1)];
  };
  const auto begin_turn = [&](unsigned turn) { full[turn % PAGE_STAGES].wait(turn / PAGE_STAGES % 2); };
  const auto end_turn = [&](unsigned turn) {
    if (threadIdx.x % 32 == 0) empty[turn % PAGE_STAGES].arrive();
  };
  __syncthreads();
  pdl_wait();

  if (warp == 4 * WARPGROUPS) {
    for (int turn = 0; produces && turn <= all_pages; turn++) produce(turn);
    return;
  }

  Operand query[PANELS], weights;
  Panel scores, sums[PANELS] = {};
  OnlineSoftmax softmax(WINDOWED);
  block.load_query(query);
  for (int turn = 0; PRODUCER_CONSUMES && produces && turn <= min(LEAD, all_pages); turn++) produce(turn);
  __syncwarp();
  begin_turn(0);
  start_scores<T>(scores, query, stage(0));
  wgmma_wait<0>();
  wgmma_settle(scores);
  end_turn(0);
  block.mask(scores, 0);
  softmax.absorb(scores, op.scale * LOG2_E);
  round_panel<T>(weights, scores);
  for (int turn = 1; turn < pages; turn++) {
    begin_turn(turn);
    start_scores<T>(scores, query, stage(turn));
    start_sums<T>(sums, weights, stage(turn) + Tile::PAGE_BYTES);
    if (PRODUCER_CONSUMES && produces && turn + LEAD <= all_pages) produce(turn + LEAD);
    __syncwarp();
    wgmma_wait<1>();
    wgmma_settle(scores);
    block.mask(scores, turn);
    const bool rises = softmax.absorb(scores, op.scale * LOG2_E);
    wgmma_settle(scores);
    wgmma_wait<0>();
    end_turn(turn);
    UNROLL
    for (Panel &panel : sums) wgmma_settle(panel);
    if (rises) softmax.rescale(sums);
    round_panel<T>(weights, scores);
  }
  begin_turn(pages);
  char *last_values = stage(pages) + Tile::PAGE_BYTES;
  if (block.length < pages * PAGE_TOKENS) clear_values<PANELS>(last_values, block.length % PAGE_TOKENS);
  start_sums<T>(sums, weights, last_values);
  wgmma_wait<0>();
  UNROLL
  for (Panel &panel : sums) wgmma_settle(panel);
  block.store(sums, softmax.inverse_totals());
#endif
}

void attend_hopper(Stream &stream, const Attention &op) {
  const int panels = blocks_of(op.cache.head_size, 64), tile_rows = op.step.shape.tile_rows;
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(op.cache.head_size),
                              static_cast<cuuint64_t>(op.pages) * 2 * op.cache.kv_heads * PAGE_TOKENS},
                   row_bytes = 2 * op.cache.head_size;
  const cuuint32_t box[] = {64, PAGE_TOKENS};
  const CUtensorMap cache = tensor_map(stream, op.cache.data, 2, sizes, &row_bytes, box);
  if (stream.status != cudaSuccess) return;
  const Grid grid = {dim3(op.step.shape.tiles * op.heads), flash_threads(tile_rows / 64),
                     PAGE_STAGES * 2 * (panels * PANEL_BYTES + sizeof(uint64_t))};
  with_16_bit_type(op.type, [&](auto value) {
    with_index<8>(4 * (panels - 1) + 2 * (tile_rows / 128) + (op.window != NO_WINDOW), [&](auto index) {
      constexpr int I = decltype(index)::value;
      launch(stream, hopper_flash_kernel<decltype(value), I / 4 + 1, I / 2 % 2 + 1, I % 2 == 1>, grid, op,
             cache);
    });
  });
}
