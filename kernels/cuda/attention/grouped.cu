// Flash attention for decoding with GQA, on Tensor Cores. A block takes one row, up to eight query heads with
// the same keys and one split of the context, so the cache is read once. Its warps take turns at runs of
// tokens, and meet only at the end.
//   1. A warp copies a run's keys and values to its own tiles in shared memory, the first run before the PDL
//      wait. So it needs few registers, and a large batch can have one warp for each context, all at once.
//   2. If the GEMM left that undone, the warps finish the block's heads of QKV meanwhile.
//   3. S [heads, tokens] = Q K', and an online softmax. The next run's keys are requested at once.
//   4. O' [dimensions, heads] += V' P', for which S already has b's layout. The next values are requested.
//   5. combine.cuh joins the warps' partials, and then the splits'.
// As in mma's layout, g is a lane's row (lane / 4) and t its place in that row's quad (lane % 4).
#include "kernels/cuda/attention/combine.cuh"
#include "kernels/cuda/rows/heads.cuh"

// The keys or the values of a run of tokens, in PANELS runs of 64 dimensions of C: T or Int8. ldmatrix moves
// pairs of INT8 codes, so their dimensions reach mma in another order, which neither GEMM minds.
template <typename T, typename C, int PANELS>
struct TokenTile {
  static constexpr bool QUANTIZED = sizeof(C) == 1;
  static constexpr int PIECES = 4 * PANELS * sizeof(C), TOKENS = PIECES <= 8 ? 32 : 16;  // pieces of 16 bytes
  static constexpr int TOKEN_BYTES = 16 * (PIECES + 1);  // with a gap, against bank conflicts
  static constexpr int BYTES = TOKENS * TOKEN_BYTES;
  static constexpr int STEPS = QUANTIZED ? 2 : 1;  // runs of 16 dimensions in one ldmatrix
  static_assert(2 * BYTES <= grouped_warp_bytes(64 * PANELS));

  char *tile;
  uint64_t l2_policy;

  // One group of copies. Tokens from `count` on become zeros, unless there are none at all.
  __device__ void request(const C *start, int size, int count) const {
    constexpr int AT_ONCE = 32 / PIECES;
    const int token = threadIdx.x % 32 / PIECES, piece = threadIdx.x % PIECES,
              dimension = piece * (16 / sizeof(C));
    const int room = dimension < size ? count - token : 0;
    const C *from = start + (token * size + (dimension < size ? dimension : 0));
    const CopyTarget to(tile + token * TOKEN_BYTES + piece * 16);
    __syncwarp();
    if (count > 0) {
      UNROLL
      for (int i = 0; i < TOKENS; i += AT_ONCE, from = opaque(from + AT_ONCE * size))
        to.copy_async(i * TOKEN_BYTES, from, i < room, l2_policy);
    }
    commit_copies();
  }

  // For the older of the two tiles in flight.
  __device__ static void await() {
    wait_for_copies<1>();
    __syncwarp();
  }

  // Two pieces of tokens 16 * group to 16 * group + 7, and then of the next eight.
  template <bool TRANSPOSE>
  __device__ void load(uint32_t (&words)[4], int group, int pair) const {
    const int lane = threadIdx.x % 32;
    load_matrices<TRANSPOSE>(
        words, tile + (16 * group + lane % 8 + lane / 16 * 8) * TOKEN_BYTES + (2 * pair + lane / 8 % 2) * 16);
  }

  // Within a step of 16, the dimensions of the query's a operands 0 and 2, and of rows g and g + 8 of O'.
  __device__ static int query_dimension(int second) {
    return QUANTIZED ? 2 * (lane_col() + second) : lane_col() + 8 * second;
  }
  __device__ static int sum_dimension(int second) {
    return QUANTIZED ? 2 * lane_row() + second : lane_row() + 8 * second;
  }

  // Fragment i of the scores has tokens 8i + 2t and the next.
  __device__ void gemm_qk(float (&scores)[TOKENS / 8][4], const uint32_t (&query)[4 * PANELS][2]) const {
    UNROLL
    for (int pair = 0; pair < PIECES / 2; pair++) {
      UNROLL
      for (int group = 0; group < TOKENS / 16; group++) {
        uint32_t words[4];
        load<false>(words, group, pair);
        UNROLL
        for (int i = 0; i < 2 * STEPS; i++) {
          const uint32_t *q = query[STEPS * pair + i / 2], *eight = words + i % 2 * 2;
          const uint2 b = QUANTIZED ? dequantize_int8<T>(eight[i / 2]) : make_uint2(eight[0], eight[1]);
          mma<T>(scores[2 * group + i % 2], {q[0], 0, q[1], 0}, b.x, b.y);
        }
      }
    }
  }

  __device__ void gemm_pv(float (&sums)[4 * PANELS][4], const uint32_t (&weights)[TOKENS / 8]) const {
    UNROLL
    for (int group = 0; group < TOKENS / 16; group++) {
      UNROLL
      for (int pair = 0; pair < PIECES / 2; pair++) {
        uint32_t words[4], a[4];
        load<true>(words, group, pair);
        UNROLL
        for (int step = 0; step < STEPS; step++) {
          UNROLL
          for (int i = 0; i < 4; i++)
            a[i] = QUANTIZED ? dequantize_int8_pair<T>(words[i / 2 * 2 + step], i % 2, i % 2 + 2) : words[i];
          mma<T>(sums[STEPS * pair + step], a, weights[2 * group], weights[2 * group + 1]);
        }
      }
    }
  }
};

// Block (run of heads, row, split).
template <typename T, typename C, int PANELS, bool GENERAL>
__global__ void __launch_bounds__(max_grouped_threads(64 * PANELS))
    attend_grouped_kernel(const __grid_constant__ Attention op, const int runs) {
#if BUILT_CAPABILITY >= 80
  using Tile = TokenTile<T, C, PANELS>;
  constexpr bool QUANTIZED = Tile::QUANTIZED;
  constexpr int RUN_TOKENS = Tile::TOKENS;
  pdl_launch_dependents();
  const int size = op.cache.head_size, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int single = blockIdx.x / (runs * op.cache.kv_heads), run = blockIdx.x % runs,
            kv_head = blockIdx.x / runs % op.cache.kv_heads;
  const int group_heads = op.heads / op.cache.kv_heads,
            heads = min(MAX_GROUPED_HEADS, group_heads - run * MAX_GROUPED_HEADS);
  const int first_head = kv_head * group_heads + run * MAX_GROUPED_HEADS;
  const int row = op.step.single_row(single);
  const StepRow about = op.step.rows[row];
  const int length = about.position + 1, pass_tokens = warps * RUN_TOKENS;
  const int begin = op.first_seen<GENERAL>(about.position) / RUN_TOKENS * RUN_TOKENS;
  const int splits = min(blocks_of(length - begin, pass_tokens), static_cast<int>(gridDim.z));
  if (static_cast<int>(blockIdx.z) >= splits) return;

  const int *pages = op.step.pages_of(about.sequence);
  const C *cache = static_cast<const C *>(op.cache.data) + kv_head * op.cache.head_elements();
  const auto run_at = [&](int first) { return cache + op.cache.offset(pages, first < length ? first : 0); };
  // The GEMMs take an INT8 cache's codes, so a token's scales go into its score and its weight. Lane i holds
  // those of the run's token i, for keys and for values.
  const auto scales_at = [&](int first) {
    const int token = first + threadIdx.x % 32;
    if (!QUANTIZED || token >= min(first + RUN_TOKENS, length)) return make_float2(0, 0);
    const float *scale = op.scales_of(kv_head, false) + op.scales.offset(pages, token);
    return make_float2(__ldcg(scale), __ldcg(scale + op.scales.values_offset()));
  };
  int first = begin + blockIdx.z * pass_tokens + warp * RUN_TOKENS;
  // A batch's cache is too large to stay in L2, and would only push out what the next kernels need.
  const uint64_t policy = l2_policy(op.step.shape.singles >= 8);
  const Tile keys = {dynamic_shared() + warp * 2 * Tile::BYTES, policy},
             values = {keys.tile + Tile::BYTES, policy};
  const C *start = run_at(first), *next = run_at(first + splits * pass_tokens);
  float2 next_scales = {};
  const auto request_first = [&] {
    next_scales = scales_at(first);
    keys.request(start, size, length - first);
    values.request(start + op.cache.values_offset(), size, length - first);
  };
  const bool is_old = first + RUN_TOKENS < length;  // without the step's own token
  if (is_old) request_first();
  const T *query =
      static_cast<const T *>(op.query) + op.vector_at(row, first_head + min(lane_row(), heads - 1));
  EarlyLoads early;
  early.hold(start, next, query);
  early.finish(op.sink);
  // Blocks with the same keys store the same bits.
  for (int i = warp; op.qkv_sums && i < heads + 2; i += warps)
    finish_head<T, QUANTIZED, PANELS>(
        op, row, i < heads ? first_head + i : op.heads + (i - heads) * op.cache.kv_heads + kv_head);
  pdl_wait();
  if (op.qkv_sums) __syncthreads();
  if (!is_old) request_first();

  uint32_t q[4 * PANELS][2];
  UNROLL
  for (int i = 0; i < 8 * PANELS; i++) {
    const int dimension = i / 2 * 16 + Tile::query_dimension(i % 2);
    q[i / 2][i % 2] = dimension < size ? *reinterpret_cast<const uint32_t *>(query + dimension) : 0;
  }

  const float scale = op.scale * LOG2_E;
  float sums[4 * PANELS][4] = {};   // heads 2t and 2t + 1
  float total = 0, top = NO_SCORE;  // of head g
  while (first < length) {
    float scores[RUN_TOKENS / 8][4] = {}, new_top = top;
    Tile::await();
    keys.gemm_qk(scores, q);
    const int visible = length - first - lane_col();
    first += splits * pass_tokens;
    start = next;
    keys.request(start, size, length - first);
    next = run_at(first + splits * pass_tokens);
    const float2 scales = next_scales;
    next_scales = scales_at(first);

    UNROLL
    for (int i = 0; i < RUN_TOKENS / 4; i++) {
      float &score = scores[i / 2][i % 2];
      const int token = i / 2 * 8 + i % 2;
      if (QUANTIZED) score *= __shfl_sync(ALL_LANES, scales.x, token + lane_col());
      score = (GENERAL ? op.sees(visible - 1 - token) : token < visible) ? score * scale : -INFINITY;
      new_top = fmaxf(new_top, score);
    }
    new_top = reduce_lanes<4>(new_top, Max{});
    const float shrink = fast_exp2(top - new_top);
    const float shrinks[2] = {__shfl_sync(ALL_LANES, shrink, 4 * lane_col()),
                              __shfl_sync(ALL_LANES, shrink, 4 * lane_col() + 4)};
    top = new_top;
    total *= shrink;
    UNROLL
    for (int i = 0; i < 16 * PANELS; i++) sums[i / 4][i % 4] *= shrinks[i % 2];
    uint32_t weights[RUN_TOKENS / 8];
    UNROLL
    for (int i = 0; i < RUN_TOKENS / 8; i++) {
      float low = fast_exp2(scores[i][0] - top), high = fast_exp2(scores[i][1] - top);
      total += low + high;
      if constexpr (QUANTIZED) {
        low *= __shfl_sync(ALL_LANES, scales.y, 8 * i + lane_col());
        high *= __shfl_sync(ALL_LANES, scales.y, 8 * i + lane_col() + 1);
      }
      weights[i] = round_pair<T>(low, high);
    }
    Tile::await();
    values.gemm_pv(sums, weights);
    values.request(start + op.cache.values_offset(), size, length - first);
  }

  // Partials [heads, warps] take the tiles' place.
  __syncthreads();
  float *partials = reinterpret_cast<float *>(dynamic_shared());
  const auto partial_of = [&](int head) { return partials + (head * warps + warp) * partial_stride(size); };
  total = reduce_lanes<4>(total);
  if (threadIdx.x % 4 == 0 && lane_row() < heads) store_weights(partial_of(lane_row()), size, total, top);
  UNROLL
  for (int i = 0; i < 16 * PANELS; i++) {
    const int head = lane_col() + i % 2, dimension = i / 4 * 16 + Tile::sum_dimension(frag_half(i));
    if (head < heads && dimension < size) partial_of(head)[dimension] = sums[i / 4][i % 4];
  }
  combine_heads<T>(op, row, single, first_head, heads, partials, warps, splits);
#endif
}

template <typename T, typename C, int PANELS, bool GENERAL>
static void launch_grouped(Stream &stream, const Attention &op, const AttentionLaunch &choice) {
  constexpr size_t WARP_BYTES = 2 * TokenTile<T, C, PANELS>::BYTES;
  static_assert(sizeof(float) * MAX_GROUPED_HEADS * partial_stride(64 * PANELS) <= WARP_BYTES);
  const int runs = blocks_of(op.heads / op.cache.kv_heads, MAX_GROUPED_HEADS);
  launch(stream, attend_grouped_kernel<T, C, PANELS, GENERAL>,
         {dim3(op.step.shape.singles * op.cache.kv_heads * runs, 1, choice.splits), choice.threads,
          choice.threads / 32 * WARP_BYTES},
         op, runs);
}

void attend_grouped(Stream &stream, const Attention &op, const AttentionLaunch &choice) {
  with_16_bit_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_panels(op, [&](auto panels, auto general) {
      constexpr int PANELS = decltype(panels)::value;
      op.scales.data ? launch_grouped<T, Int8, PANELS, true>(stream, op, choice)
                     : launch_grouped<T, T, PANELS, decltype(general)::value>(stream, op, choice);
    });
  });
}
