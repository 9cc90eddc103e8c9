// Flash attention for decoding with GQA, on Tensor Cores. A block takes one row, up to eight query heads with
// the same keys and one split of the context, so the cache is read once. Its warps take turns at runs of
// tokens, and meet only at the end.
//   1. Keys and values go from memory straight into mma operands, the first run before the PDL wait.
//   2. S [heads, tokens] = Q K', and an online softmax. The next run's keys are requested at once.
//   3. O' [dimensions, heads] += V' P', for which S already has b's layout. The next values are requested.
//   4. combine.cuh joins the warps' partials, and then the splits'.
// As in mma's layout, g is a lane's row (lane / 4) and t its place in that row's quad (lane % 4).
#include "kernels/cuda/attention/combine.cuh"

// GROUPS groups of 16 tokens, of PANELS runs of 64 dimensions, as they lie in a cache of C: T or Int8.
// Neither GEMM minds the order of its terms, so a lane takes 16 bytes of a key, and 8 dimensions of a value,
// at a time.
template <typename T, typename C, int PANELS, int GROUPS>
struct TokenRun {
  static constexpr int BYTES = sizeof(C), KEY_DIMENSIONS = 16 / BYTES;

  Pack<uint32_t, 4> keys[GROUPS][2][BYTES * PANELS];    // tokens g and g + 8, from KEY_DIMENSIONS * (t + 4i)
  Pack<uint32_t, 2 * BYTES> values[GROUPS][4][PANELS];  // tokens 2t, 2t + 8, 2t + 1 and 2t + 9, from 8g + 64i

  // Tokens `from` to `to` - 1 of the run are loaded. Later ones become zeros, and earlier ones stay.
  template <typename Piece, int TOKENS, int PIECES>
  __device__ static void load(Piece (&out)[GROUPS][TOKENS][PIECES], const C *start, int size, int from,
                              int to) {
    constexpr bool KEYS = TOKENS == 2;
    const int dimension = KEYS ? KEY_DIMENSIONS * (threadIdx.x % 4) : 8 * lane_row();
    UNROLL
    for (int i = 0; i < GROUPS * TOKENS; i++) {
      const int token = i / TOKENS * 16 + i % 2 * 8 + (KEYS ? lane_row() : lane_col() + i / 2 % 2);
      UNROLL
      for (int piece = 0; piece < PIECES; piece++) {
        const int at = dimension + piece * (KEYS ? 4 * KEY_DIMENSIONS : 64);
        Piece &held = out[i / TOKENS][i % TOKENS][piece];
        if (token >= from)
          held = token < to && at < size ? load_once<Piece>(start + token * size + at) : Piece{};
      }
    }
  }

  // The first of the eight dimensions of a query that meet the keys of steps 2i and 2i + 1.
  __device__ static int query_dimension(int i) {
    return BYTES == 2 ? i * 32 + threadIdx.x % 4 * 8 : i / 2 * 64 + threadIdx.x % 4 * 16 + i % 2 * 8;
  }

  // K' as the b operand, for tokens 8i to 8i + 7.
  __device__ uint2 key_operand(int i, int step) const {
    if constexpr (BYTES == 1) {
      return dequantize_int8<T>(keys[i / 2][i % 2][step / 4].at[step % 4]);
    } else {
      const auto &key = keys[i / 2][i % 2][step / 2];
      return make_uint2(key.at[step % 2 * 2], key.at[step % 2 * 2 + 1]);
    }
  }

  // V' as the a operand: dimensions 8g + 2 * step and the next, of a panel.
  __device__ void value_operand(uint32_t (&a)[4], int group, int panel, int step) const {
    UNROLL
    for (int i = 0; i < 4; i++) {
      const uint32_t low = values[group][i / 2 * 2][panel].at[step * BYTES / 2],
                     high = values[group][i / 2 * 2 + 1][panel].at[step * BYTES / 2];
      a[i] = BYTES == 1 ? dequantize_int8_pair<T>(__byte_perm(low, high, step % 2 ? 0x7362 : 0x5140), i % 2)
                        : __byte_perm(low, high, i % 2 ? 0x7632 : 0x5410);
    }
  }
};

// Block (run of heads, row, split).
template <typename T, typename C, int PANELS, bool GENERAL>
__global__ void __launch_bounds__(max_grouped_threads(64 * PANELS))
    attend_grouped_kernel(const __grid_constant__ Attention op, const int runs) {
#if BUILT_CAPABILITY >= 80
  constexpr bool QUANTIZED = sizeof(C) == 1;
  constexpr int GROUPS = PANELS * sizeof(C) <= 2 ? 2 : 1, RUN_TOKENS = 16 * GROUPS;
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
  TokenRun<T, C, PANELS, GROUPS> tokens;
  const C *start = run_at(first);
  tokens.load(tokens.keys, start, size, 0, about.position - first);
  tokens.load(tokens.values, start + op.cache.values_offset(), size, 0, about.position - first);
  const C *next = run_at(first + splits * pass_tokens);
  const T *query =
      static_cast<const T *>(op.query) + op.vector_at(row, first_head + min(lane_row(), heads - 1));
  EarlyLoads early;
  early.hold(tokens, next, query);
  early.finish(op.sink);
  pdl_wait();

  if (const int own = about.position - first; own >= 0 && own < RUN_TOKENS) {
    tokens.load(tokens.keys, start, size, own, own + 1);
    tokens.load(tokens.values, start + op.cache.values_offset(), size, own, own + 1);
  }
  float2 next_scales = scales_at(first);
  Pack<uint32_t, 4> q[2 * PANELS];
  UNROLL
  for (int i = 0; i < 2 * PANELS; i++) {
    const int dimension = tokens.query_dimension(i);
    q[i] = dimension < size ? *reinterpret_cast<const Pack<uint32_t, 4> *>(query + dimension)
                            : Pack<uint32_t, 4>{};
  }

  const float scale = op.scale * LOG2_E;
  float sums[4 * PANELS][4] = {};   // heads 2t and 2t + 1
  float total = 0, top = NO_SCORE;  // of head g
  while (first < length) {
    float scores[2 * GROUPS][4] = {}, new_top = top;  // tokens 8i + 2t and the next
    UNROLL
    for (int step = 0; step < 4 * PANELS; step++) {
      const int word = step % 2 * 2;
      UNROLL
      for (int i = 0; i < 2 * GROUPS; i++) {
        const uint2 key = tokens.key_operand(i, step);
        mma<T>(scores[i], {q[step / 2].at[word], 0, q[step / 2].at[word + 1], 0}, key.x, key.y);
      }
    }
    const int visible = length - first - lane_col();
    first += splits * pass_tokens;
    start = next;
    if (first < length) tokens.load(tokens.keys, start, size, 0, length - first);
    next = run_at(first + splits * pass_tokens);
    const float2 scales = next_scales;
    next_scales = scales_at(first);

    UNROLL
    for (int i = 0; i < 4 * GROUPS; i++) {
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
    UNROLL
    for (int group = 0; group < GROUPS; group++) {
      uint32_t a[4], b[2];
      UNROLL
      for (int i = 0; i < 2; i++) {
        float low = fast_exp2(scores[2 * group][i] - top), high = fast_exp2(scores[2 * group + 1][i] - top);
        total += low + high;
        if constexpr (QUANTIZED) {
          low *= __shfl_sync(ALL_LANES, scales.y, 16 * group + lane_col() + i);
          high *= __shfl_sync(ALL_LANES, scales.y, 16 * group + 8 + lane_col() + i);
        }
        b[i] = round_pair<T>(low, high);
      }
      UNROLL
      for (int step = 0; step < 4 * PANELS; step++) {
        tokens.value_operand(a, group, step / 4, step % 4);
        mma<T>(sums[step], a, b[0], b[1]);
      }
    }
    if (first < length) tokens.load(tokens.values, start + op.cache.values_offset(), size, 0, length - first);
  }

  // Partials are [heads, warps].
  float *partials = reinterpret_cast<float *>(dynamic_shared());
  const auto partial_of = [&](int head) { return partials + (head * warps + warp) * partial_stride(size); };
  total = reduce_lanes<4>(total);
  if (threadIdx.x % 4 == 0 && lane_row() < heads) store_weights(partial_of(lane_row()), size, total, top);
  UNROLL
  for (int i = 0; i < 4 * PANELS; i++) {
    const int second = i % 2, pair = i / 2, dimension = pair / 2 * 64 + lane_row() * 8 + pair % 2 * 4;
    const float four[4] = {sums[2 * pair][second], sums[2 * pair][second + 2], sums[2 * pair + 1][second],
                           sums[2 * pair + 1][second + 2]};
    if (lane_col() + second < heads && dimension < size)
      store_floats<4>(partial_of(lane_col() + second) + dimension, four);
  }
  combine_heads<T>(op, row, single, first_head, heads, partials, warps, splits);
#endif
}

void attend_grouped(Stream &stream, const Attention &op, const AttentionLaunch &choice) {
  const int size = op.cache.head_size, group = op.heads / op.cache.kv_heads,
            runs = blocks_of(group, MAX_GROUPED_HEADS);
  const Grid grid = {
      dim3(op.step.shape.singles * op.cache.kv_heads * runs, 1, choice.splits), choice.threads,
      sizeof(float) * min_int(group, MAX_GROUPED_HEADS) * choice.threads / 32 * partial_stride(size)};
  with_16_bit_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_panels(op, [&](auto panels, auto general) {
      constexpr int PANELS = decltype(panels)::value;
      launch(stream,
             op.scales.data ? attend_grouped_kernel<T, Int8, PANELS, true>
                            : attend_grouped_kernel<T, T, PANELS, decltype(general)::value>,
             grid, op, runs);
    });
  });
}
