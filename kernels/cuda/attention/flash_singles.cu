// Decoding with the bits of a prefill, for deterministic mode. A block takes up to eight query heads of one
// row that share their keys. It keeps each sum in flash_mma.cu's order, but works on `depth` pages at once:
//   1. The pages are copied to shared memory, the first before the PDL wait.
//   2. Each warp takes the scores of 16 tokens of every page.
//   3. A warp takes a head's softmax, with a page in each quad. Bases and totals pass from quad to quad.
//   4. Each warp adds up 16 dimensions of every panel of the values, page after page.
// As in mma's layout, g is a lane's row (lane / 4) and t its place in that row's quad (lane % 4).
#include <algorithm>

#include "kernels/cuda/attention/tile.cuh"

constexpr int MAX_DEPTH = 8;  // the quads of a warp

// What lane t of a head's row has of one page: its 16 scores, and later their weights in pairs.
struct alignas(16) PageShare {
  union {
    float scores[16];
    Pack<uint32_t, 8> weights;
  };
  float shrink;  // of the sums over earlier pages
};

// The softmax's state between rounds, for each head and t.
struct RunningSoftmax {
  float base, total;
};

// The whole warp calls it. Quad g has page `first` + g of `count`.
template <typename T, typename Tile>
__device__ inline void weigh_pages(const Tile &block, PageShare *shares, RunningSoftmax &running, int first,
                                   int count) {
  const int t = threadIdx.x % 4, mine = min(lane_row(), count - 1);
  const float scale = block.op.scale * LOG2_E;
  PageShare &share = shares[4 * mine + t];
  Panel scores;  // both of a lane's rows are the same
  UNROLL
  for (int i = 0; i < 32; i++) scores[i] = share.scores[i / 4 * 2 + i % 2];
  block.mask(scores, first + mine);
  const float top = reduce_lanes<4>(OnlineSoftmax::lane_top(scores, 0, scale), Max{});
  OnlineSoftmax softmax(true);
  RunningSoftmax state = first == 0 ? RunningSoftmax{NO_SCORE, 0} : running;
  UNROLL
  for (int page = 0; page < MAX_DEPTH; page++) {
    if (page == mine) softmax.base[0] = softmax.base[1] = state.base;
    state.base = OnlineSoftmax::next_base(state.base, __shfl_sync(ALL_LANES, top, 4 * page));
  }
  const float shrink = softmax.absorb(scores, scale) ? softmax.shrink[0] : 1;
  UNROLL
  for (int page = 0; page < MAX_DEPTH; page++) {
    const float total = __fmul_rn(state.total, __shfl_sync(ALL_LANES, shrink, 4 * page)) +
                        __shfl_sync(ALL_LANES, softmax.total[0], 4 * page + t);
    if (page < count) state.total = total;
  }
  __syncwarp();
  if (lane_row() == 0) running = state;
  if (lane_row() >= count) return;
  UNROLL
  for (int i = 0; i < 8; i++) share.weights.at[i] = round_pair<T>(scores[4 * i], scores[4 * i + 1]);
  share.shrink = shrink;
}

template <typename T, int PANELS, bool GENERAL>
__global__ void __launch_bounds__(TILE_THREADS, 3)
    flash_singles_kernel(const __grid_constant__ Attention op, const int depth) {
#if BUILT_CAPABILITY >= 80
  using Tile = AttentionTile<T, PANELS, GENERAL, true>;
  pdl_launch_dependents();
  const Tile block(op);
  const int pages = block.page_count(), heads = block.tile.rows, warp = threadIdx.x / 32,
            lane = threadIdx.x % 32;
  char *keys = dynamic_shared(), *values = keys + depth * Tile::PAGE_BYTES;
  auto *running =
      reinterpret_cast<RunningSoftmax *>(values + depth * Tile::VALUE_BYTES);     // [MAX_GROUPED_HEADS, 4]
  auto *shares = reinterpret_cast<PageShare *>(running + 4 * MAX_GROUPED_HEADS);  // [heads, depth, 4]
  const int head = min(lane_row(), heads - 1);
  PageShare *own_shares = shares + head * depth * 4 + lane % 4;
  // The first `count` pages of the round that starts at page `first`, as one group of copies.
  const auto request = [&](auto of_values, int first, int count) {
    constexpr bool VALUES = decltype(of_values)::value;
#pragma unroll 1
    for (int i = 0; i < min(count, pages - first); i++)
      block.template load_page<VALUES>(VALUES ? values + i * Tile::VALUE_BYTES : keys + i * Tile::PAGE_BYTES,
                                       first + i);
    commit_copies();
  };
  constexpr std::false_type KEYS;
  constexpr std::true_type VALUES;
  // The first round's last page comes after the wait, since it may hold the step's own token.
  const int last = min(depth, pages) - 1, stored = block.pages[last];
  request(KEYS, 0, last);
  request(VALUES, 0, last);
  T *out = static_cast<T *>(op.attended) + block.vector_at(head);
  EarlyLoads early;
  early.hold(stored, out, op.query, op.scale);
  early.finish(op.sink);
  pdl_wait();
  Operand query[PANELS];
  block.load_query(query);
  block.template load_page<false>(keys + last * Tile::PAGE_BYTES, last, stored);
  commit_copies();
  block.template load_page<true>(values + last * Tile::VALUE_BYTES, last, stored);
  commit_copies();

  float sums[Tile::VALUE_PANELS][8] = {};
  for (int first = 0; first < pages; first += depth) {
    const int count = min(depth, pages - first);
    wait_for_copies<1>();
    __syncthreads();
#pragma unroll 2
    for (int page = 0; page < count; page++) {
      float scores[8] = {};
      UNROLL
      for (int i = 0; i < 4 * PANELS; i++) {
        uint32_t b[4];
        load_b_operands(b, keys + page * Tile::PAGE_BYTES + i / 4 * PANEL_BYTES, 16 * warp, i % 4);
        mma<T>(scores, query[i / 4][i % 4], b[0], b[1]);
        mma<T>(scores + 4, query[i / 4][i % 4], b[2], b[3]);
      }
      const float four[4] = {scores[0], scores[1], scores[4], scores[5]};
      if (lane_row() < heads) store_floats<4>(own_shares[4 * page].scores + 4 * warp, four);
    }
    __syncthreads();
    request(KEYS, first + depth, depth);
#pragma unroll 1
    for (int i = warp; i < heads; i += TILE_THREADS / 32)
      weigh_pages<T>(block, shares + i * depth * 4, running[4 * i + lane % 4], first, count);

    wait_for_copies<1>();
    __syncthreads();
#pragma unroll 2
    for (int page = 0; page < count; page++) {
      const Pack<uint32_t, 8> weights = own_shares[4 * page].weights;
      UNROLL
      for (int i = 0; i < 8 * Tile::VALUE_PANELS; i++) sums[i / 8][i % 8] *= own_shares[4 * page].shrink;
      UNROLL
      for (int i = 0; i < 4 * Tile::VALUE_PANELS; i++) {
        const int step = i / Tile::VALUE_PANELS, panel = i % Tile::VALUE_PANELS;
        const uint32_t a[4] = {weights.at[2 * step], 0, weights.at[2 * step + 1], 0};
        uint32_t b[4];
        load_matrices<true>(b, values + page * Tile::VALUE_BYTES + panel * PANEL_BYTES +
                                   swizzled(16 * step + lane % 16, 2 * warp + lane / 16));
        mma<T>(sums[panel], a, b[0], b[1]);
        mma<T>(sums[panel] + 4, a, b[2], b[3]);
      }
    }
    if (first + depth >= pages) break;
    __syncthreads();
    request(VALUES, first + depth, depth);
  }

  const float factor = fast_reciprocal(reduce_lanes<4>(running[4 * head + lane % 4].total));
  UNROLL
  for (int i = 0; i < 2 * Tile::VALUE_PANELS; i++) {
    const int dimension = Tile::first_value() + i / 2 * 64 + 16 * warp + i % 2 * 8 + lane_col();
    const float *pair = sums[i / 2] + i % 2 * 4;
    store_if(lane_row() < heads && dimension < op.cache.head_size, out + dimension,
             round_pair<T>(pair[0] * factor, pair[1] * factor));
  }
#endif
}

void attend_flash_singles(Stream &stream, const Attention &op) {
  const dim3 blocks(op.step.shape.singles * op.cache.kv_heads * group_tiles(op),
                    value_blocks(op.cache.head_size));
  const int heads = min_int(op.heads / op.cache.kv_heads, MAX_GROUPED_HEADS);
  with_16_bit_type(op.type, [&](auto value) {
    with_panels(op, [&](auto panels, auto general) {
      constexpr int PANELS = decltype(panels)::value;
      constexpr size_t RUNNING_BYTES = 4 * MAX_GROUPED_HEADS * sizeof(RunningSoftmax);
      const size_t page_bytes = (PANELS + value_panels(PANELS)) * PANEL_BYTES + 4 * heads * sizeof(PageShare);
      const int depth = std::min<int>((99 * 1024 - RUNNING_BYTES) / page_bytes, MAX_DEPTH);
      launch(stream, flash_singles_kernel<decltype(value), PANELS, decltype(general)::value>,
             {blocks, TILE_THREADS, depth * page_bytes + RUNNING_BYTES}, op, depth);
    });
  });
}
