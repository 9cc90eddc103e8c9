// Flash attention for decoding, on Tensor Cores. A block serves up to four query heads of one GQA group, each
// in two of mma's eight columns, over one split of the context.
//   1. Before the PDL wait, twelve warps load earlier steps' keys and values into registers, as mma operands.
//   2. After it each loads the query, and makes a partial from its tokens with an online softmax. The
//      thirteenth warp makes one from the step's own token.
//   3. combine.cuh joins the warps' partials, and then the splits'.
// As in mma's layout, g is a lane's row (lane / 4) and t its place in that row's quad (lane % 4).
#include "kernels/cuda/attention/combine.cuh"

// A warp's GROUPS groups of 16 tokens, PANELS runs of 64 dimensions each. Both GEMMs have them on mma's
// wide side: keys [token, dimension], and values [dimension, token].
template <typename T, int PANELS, int GROUPS>
struct CachedTokens {
  uint32_t keys[GROUPS][4 * PANELS][4], values[GROUPS][4 * PANELS][4];

  // Tokens from `end` on become zeros.
  __device__ void load(const Attention &op, const T *cache, const int *pages, int first, int end) {
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, size = op.cache.head_size;
    uint4 k[GROUPS][2 * PANELS][2], v[GROUPS][PANELS][4];
    const T *starts[GROUPS];
    UNROLL
    for (int group = 0; group < GROUPS; group++)
      starts[group] = cache + op.cache.offset(pages, first + 16 * group < end ? first + 16 * group : 0);
    UNROLL
    for (int group = 0; group < GROUPS; group++) {
      const auto eight = [&](int offset, int token, int dimension) {
        return first + 16 * group + token < end && dimension < size
                   ? load_streaming(starts[group] + offset + token * size + dimension)
                   : uint4{};
      };
      UNROLL
      for (int i = 0; i < 4 * PANELS; i++)
        k[group][i / 2][i % 2] = eight(0, g + i % 2 * 8, i / 2 * 32 + 8 * t);
      UNROLL
      for (int i = 0; i < 4 * PANELS; i++) {
        v[group][i / 4][i % 4] =
            eight(op.cache.values_offset(), 2 * t + i % 2 * 8 + i / 2 % 2, i / 4 * 64 + 8 * g);
      }
    }
    UNROLL
    for (int group = 0; group < GROUPS; group++) {
      UNROLL
      for (int i = 0; i < 16 * PANELS; i++) {
        const int step = i / 4, operand = i % 4;
        keys[group][step][operand] = word(k[group][step / 2][operand % 2], step % 2 * 2 + operand / 2);
        const uint4 *pair = &v[group][step / 4][operand / 2 * 2];
        values[group][step][operand] =
            __byte_perm(word(pair[0], step % 4), word(pair[1], step % 4), operand % 2 ? 0x7632 : 0x5410);
      }
    }
  }

  __device__ static uint32_t word(const uint4 &four, int i) {
    return i == 0 ? four.x : i == 1 ? four.y : i == 2 ? four.z : four.w;
  }
};

// Each `group` of query heads with the same keys is cut into `runs` of at most `most`.
struct HeadRuns {
  int group, runs, most;
};

// The query heads of a block.
struct HeadRun {
  int kv_head, first, count;

  __device__ explicit HeadRun(const HeadRuns &cut) {
    kv_head = cut.runs == 1 ? blockIdx.y : blockIdx.y / cut.runs;
    first = kv_head * cut.group + (blockIdx.y - kv_head * cut.runs) * cut.most;
    count = min(cut.most, (kv_head + 1) * cut.group - first);
  }
};

// EPILOGUE_HEAD_NORM for one head, in eight lanes. Make it before the PDL wait.
template <typename T, int PANELS>
struct HeadNorm {
  float gains[PANELS][8] = {};
  float2 cos_sin[PANELS][4];

  __device__ HeadNorm(const Attention &op, const float *gain, int position) {
    UNROLL
    for (int i = 0; i < PANELS; i++) {
      const int at = i * 64 + threadIdx.x % 8 * 8;
      float frequencies[4] = {};
      if (at < op.cache.head_size) load_floats<8>(gains[i], gain + at);
      if (at < op.cache.head_size && op.rotary.frequencies)
        load_floats<4>(frequencies, op.rotary.frequencies + at / 2);
      UNROLL
      for (int j = 0; j < 4; j++) cos_sin[i][j] = rotation(position * frequencies[j]);
    }
  }

  __device__ void apply(float (&x)[PANELS][8], const Attention &op) const {
    float squares[2] = {};
    UNROLL
    for (int i = 0; i < 8 * PANELS; i++) squares[i % 2] += x[i / 8][i % 8] * x[i / 8][i % 8];
    const float scale = rsqrtf(
        reduce_lanes<8>(squares[0] + squares[1]) * fast_reciprocal(op.cache.head_size) + op.rotary.epsilon);
    UNROLL
    for (int i = 0; i < 8 * PANELS; i++) x[i / 8][i % 8] *= scale * gains[i / 8][i % 8];
    UNROLL
    for (int i = 0; i < 4 * PANELS; i++) rotate_pair(&x[i / 4][i % 4 * 2], cos_sin[i / 4][i % 4]);
  }
};

// The step's own token: eight lanes for each query head, and all of them hold the key and the value.
template <typename T, int PANELS>
struct OwnToken {
  float q[PANELS][8] = {}, k[PANELS][8] = {}, v[PANELS][8] = {};

  template <typename Source>
  __device__ void load(const Source *query, const Source *key, const Source *value, int size) {
    UNROLL
    for (int i = 0; i < PANELS; i++) {
      const int at = i * 64 + threadIdx.x % 8 * 8;
      if (at >= size) continue;
      load_floats<8>(q[i], query + at);
      load_floats<8>(k[i], key + at);
      load_floats<8>(v[i], value + at);
    }
  }

  // Rounds the values in place, as reading them back would.
  __device__ static void store(T *out, float (&x)[PANELS][8], int size, bool wanted) {
    UNROLL
    for (int i = 0; i < PANELS; i++) {
      const int at = i * 64 + threadIdx.x % 8 * 8;
      if (wanted && at < size) store_floats<8>(out + at, x[i]);
      UNROLL
      for (float &value : x[i]) value = static_cast<float>(static_cast<T>(value));
    }
  }
};

// Block (row, run of heads, split). With NORMS the last warp also finishes QKV: a skinny GEMM's block holds
// no whole head.
template <typename T, int PANELS, bool NORMS, bool WINDOWED>
__global__ void __launch_bounds__(DECODE_ATTENTION_THREADS)
    attend_decode_kernel(const __grid_constant__ Attention op, const HeadRuns cut) {
#if BUILT_CAPABILITY >= 80
  constexpr int GROUPS = 2 / PANELS, WARPS = DECODE_ATTENTION_THREADS / 32 - 1,
                PASS_TOKENS = WARPS * 16 * GROUPS;
  static_assert(PASS_TOKENS == decode_attention_tokens(64 * PANELS));
  pdl_launch_dependents();
  const int row = blockIdx.x, size = op.cache.head_size;
  const HeadRun heads(cut);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const StepRow about = op.step.rows[row];
  const int end = about.position, begin = op.first_seen<WINDOWED>(end) / 16 * 16;
  const int splits = min(max(blocks_of(end - begin, PASS_TOKENS), 1), static_cast<int>(gridDim.z));
  if (static_cast<int>(blockIdx.z) >= splits) return;
  const int *pages = op.step.pages_of(about.sequence);
  const T *cache = static_cast<const T *>(op.cache.data) + heads.kv_head * op.cache.head_elements();
  __shared__ __align__(16) T normed_queries[NORMS ? MAX_DECODE_HEADS : 1][64 * PANELS];
  const int query_head = heads.first + min(lane / 8, heads.count - 1);
  const T *stored_query = static_cast<const T *>(op.query) + op.vector_at(row, query_head);
  const T *query = NORMS ? normed_queries[lane / 8] : stored_query;
  // Partials are [heads, warps]. A lane writes those of one head, and a thread combines those of another.
  const auto partial_of = [&](int head, int index) {
    return reinterpret_cast<float *>(dynamic_shared()) + (head * (WARPS + 1) + index) * partial_stride(size);
  };
  const int written = warp == WARPS ? lane / 8 : lane % 4, combined = threadIdx.x / (64 * PANELS);
  const bool writes = written < heads.count;
  const int index = combined < heads.count ? threadIdx.x % (64 * PANELS) : size;
  float *mine = partial_of(written, warp);
  T *out = static_cast<T *>(op.attended) + op.vector_at(row, heads.first + combined);
  const float scale = op.scale * LOG2_E;
  EarlyLoads early;
  early.hold(query, out, scale, index);

  if (warp == WARPS) {
    const T *key = cache + op.cache.offset(op.step.places[row]), *value = key + op.cache.values_offset();
    early.hold(value);
    OwnToken<T, PANELS> own;
    if constexpr (NORMS) {
      const HeadNorm<T, PANELS> query_norm(op, op.rotary.query_gain, end),
          key_norm(op, op.rotary.key_gain, end);
      const float *sums = op.sums_of(row, 0);
      early.hold(query_norm, key_norm.gains, sums);
      early.finish(op.sink);
      pdl_wait();
      own.load(sums + query_head * size, sums + (op.heads + heads.kv_head) * size,
               sums + (op.heads + op.cache.kv_heads + heads.kv_head) * size, size);
      query_norm.apply(own.q, op);
      own.store(normed_queries[lane / 8], own.q, size, true);
      __syncthreads();
      key_norm.apply(own.k, op);
      const bool appends_here = blockIdx.z == 0 && heads.first % cut.group == 0 && lane < 8;
      own.store(const_cast<T *>(key), own.k, size, appends_here);
      own.store(const_cast<T *>(value), own.v, size, appends_here);
      own.store(const_cast<T *>(stored_query), own.q, size, blockIdx.z == 0 && writes);
    } else {
      early.finish(op.sink);
      pdl_wait();
      own.load(query, key, value, size);
    }
    float dots[2] = {};
    UNROLL
    for (int i = 0; i < PANELS; i++) {
      UNROLL
      for (int j = 0; j < 8; j++) dots[j % 2] += own.q[i][j] * own.k[i][j];
      if (writes && i * 64 + lane % 8 * 8 < size) store_floats<8>(mine + i * 64 + lane % 8 * 8, own.v[i]);
    }
    const float score = reduce_lanes<8>(dots[0] + dots[1]) * scale;
    if (writes && lane % 8 == 0) store_weights(mine, size, 1, blockIdx.z == 0 ? score : -INFINITY);
  } else {
    CachedTokens<T, PANELS, GROUPS> tokens;
    int first = begin + blockIdx.z * PASS_TOKENS + warp * 16 * GROUPS;
    tokens.load(op, cache, pages, first, end);
    early.hold(tokens);
    early.finish(op.sink);
    pdl_wait();

    if constexpr (NORMS) __syncthreads();
    uint4 q[2 * PANELS];
    UNROLL
    for (int i = 0; i < 2 * PANELS; i++) {
      const int dimension = i * 32 + lane % 4 * 8;
      q[i] = dimension < size ? *reinterpret_cast<const uint4 *>(query + dimension) : uint4{};
    }
    float sums[4 * PANELS][4] = {}, total = 0, top = NO_SCORE;
    while (first < end) {
      // Lane t of quad g gets head t's scores of tokens g and g + 8.
      float scores[GROUPS][4] = {}, new_top = top;
      UNROLL
      for (int step = 0; step < 4 * PANELS; step++) {
        const uint4 four = q[step / 2];
        UNROLL
        for (int group = 0; group < GROUPS; group++)
          mma<T>(scores[group], tokens.keys[group][step], step % 2 ? four.z : four.x,
                 step % 2 ? four.w : four.y);
      }
      UNROLL
      for (int i = 0; i < 2 * GROUPS; i++) {
        float &score = scores[i / 2][i % 2 * 2];
        const int token = first + i * 8 + lane / 4;
        score = token < end && (!WINDOWED || op.sees(end - token)) ? score * scale : -INFINITY;
        new_top = fmaxf(new_top, score);
      }
      UNROLL
      for (int gap = 4; gap < 32; gap *= 2)
        new_top = fmaxf(new_top, __shfl_xor_sync(ALL_LANES, new_top, gap));
      const float rescale = fast_exp2(top - new_top);
      top = new_top;
      total *= rescale;
      UNROLL
      for (float(&sum)[4] : sums) {
        sum[0] *= rescale;
        sum[2] *= rescale;
      }
      UNROLL
      for (int group = 0; group < GROUPS; group++) {
        const float low = fast_exp2(scores[group][0] - top), high = fast_exp2(scores[group][2] - top);
        const uint32_t pair = round_pair<T>(low, high);
        const uint32_t b0 = __shfl_sync(ALL_LANES, pair, lane % 4 * 8 + lane / 8),
                       b1 = __shfl_sync(ALL_LANES, pair, lane % 4 * 8 + lane / 8 + 4);
        total += low + high;
        UNROLL
        for (int step = 0; step < 4 * PANELS; step++) mma<T>(sums[step], tokens.values[group][step], b0, b1);
      }
      first += splits * PASS_TOKENS;
      if (first < end) tokens.load(op, cache, pages, first, end);
    }
    UNROLL
    for (int gap = 4; gap < 32; gap *= 2) total += __shfl_xor_sync(ALL_LANES, total, gap);
    UNROLL
    for (int i = 0; i < 2 * PANELS; i++) {
      const int dimension = i / 2 * 64 + lane / 4 * 8 + i % 2 * 4;
      const float four[4] = {sums[2 * i][0], sums[2 * i][2], sums[2 * i + 1][0], sums[2 * i + 1][2]};
      if (writes && dimension < size) store_floats<4>(mine + dimension, four);
    }
    if (writes && lane < 4) store_weights(mine, size, total, top);
  }
  combine_row<T, WARPS + 1>(op, heads.first + combined, index, out, partial_of(combined, 0), WARPS + 1,
                            splits);
#endif
}

void attend_decode(Stream &stream, const Attention &op, const AttentionLaunch &choice) {
  const int size = op.cache.head_size;
  const int group = op.heads / op.cache.kv_heads, runs = decode_attention_runs(group, size),
            block_heads = blocks_of(group, runs);
  const Grid grid = {dim3(op.step.shape.rows, op.cache.kv_heads * runs, choice.splits), choice.threads,
                     sizeof(float) * block_heads * choice.threads / 32 * partial_stride(size)};
  with_16_bit_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_index<8>(4 * (size > 64) + 2 * (op.qkv_sums != nullptr) + (op.window != NO_WINDOW), [&](auto index) {
      constexpr int I = decltype(index)::value;
      launch(stream, attend_decode_kernel<T, I / 4 + 1, I / 2 % 2 == 1, I % 2 == 1>, grid, op,
             HeadRuns{group, runs, block_heads});
    });
  });
}
