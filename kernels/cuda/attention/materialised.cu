// Materialised attention, the baseline: scores, softmax and weighted sum as three passes over an f32 matrix.
// cuBLAS cannot follow a page table, so the two GEMMs are ours: on Tensor Cores for tiles of rows, and on
// CUDA cores for single rows of any type and head size. Neither computes the pages that are masked.
#include "kernels/cuda/attention/tile.cuh"

constexpr int NAIVE_THREADS = TILE_THREADS, NAIVE_SUM_THREADS = 512;

// Block (tile and head, page).
template <typename T, int PANELS, bool GENERAL>
__global__ void __launch_bounds__(NAIVE_THREADS) tile_scores_kernel(const __grid_constant__ Attention op) {
#if BUILT_CAPABILITY >= 80
  using Tile = AttentionTile<T, PANELS, GENERAL>;
  pdl_launch_dependents();
  pdl_wait();
  const Tile block(op);
  const int page = blockIdx.y;
  if (page >= block.page_count()) return;
  Operand query[PANELS];
  Panel scores;
  block.template load_page<false>(dynamic_shared(), page);
  commit_copies();
  block.load_query(query);
  wait_for_copies<0>();
  __syncthreads();
  Tile::gemm_qk(scores, query, dynamic_shared());
  UNROLL
  for (int i = 0; i < 32; i += 2) {
    const int row = frag_row(i), token = page * PAGE_TOKENS + frag_col(i);
    if (row >= block.tile.rows || token >= block.length) continue;
    float *out = op.scores_of(block.tile.first_row + row, block.head) + block.skipped + token;
    const float pair[2] = {scores[i] * op.scale, scores[i + 1] * op.scale};
    if (op.context % 2 == 0) {
      store_floats<2>(out, pair);
    } else {
      out[0] = pair[0];
      if (token + 1 < block.length) out[1] = pair[1];
    }
  }
#endif
}

template <typename T, int PANELS, bool GENERAL>
__global__ void __launch_bounds__(NAIVE_THREADS)
    tile_weighted_sum_kernel(const __grid_constant__ Attention op) {
#if BUILT_CAPABILITY >= 80
  using Tile = AttentionTile<T, PANELS, GENERAL>;
  pdl_launch_dependents();
  pdl_wait();
  const Tile block(op);
  Panel sums[Tile::VALUE_PANELS] = {}, loaded;
  const auto load = [&](int page) {
    if (page >= block.page_count()) return;
    block.template load_page<true>(dynamic_shared() + page % 2 * Tile::VALUE_BYTES, page);
    commit_copies();
    UNROLL
    for (int i = 0; i < 32; i++) {
      const int row = frag_row(i), token = page * PAGE_TOKENS + frag_col(i);
      const bool seen = row < block.tile.rows && (GENERAL ? op.sees(block.tile.position + row - token)
                                                          : token <= block.tile.position + row);
      loaded[i] = seen ? op.scores_of(block.tile.first_row + row, block.head)[block.skipped + token] : 0;
    }
  };
  load(0);
  for (int page = 0; page < block.page_count(); page++) {
    Operand weights;
    round_panel<T>(weights, loaded);
    wait_for_copies<0>();
    __syncthreads();
    load(page + 1);
    Tile::gemm_pv(sums, weights, dynamic_shared() + page % 2 * Tile::VALUE_BYTES);
  }
  block.store(sums, {1, 1});
#endif
}

// Block (row and head, page). Eight lanes share a token, and load N dimensions at a time.
template <typename T, int N, bool GENERAL>
__global__ void row_scores_kernel(const Attention op) {
  pdl_launch_dependents();
  pdl_wait();
  const int row = blockIdx.x / op.heads, head = blockIdx.x % op.heads, first = blockIdx.y * PAGE_TOKENS;
  const StepRow about = op.step.rows[row];
  if (first > about.position || (GENERAL && first + PAGE_TOKENS <= op.first_seen(about.position))) return;
  const T *query = static_cast<const T *>(op.query) + op.vector_at(row, head);
  const T *keys = static_cast<const T *>(op.cache.data) + op.kv_head(head) * op.cache.head_elements() +
                  op.cache.offset(op.step.pages_of(about.sequence), first);
  constexpr int APART = NAIVE_THREADS / 8, TOKENS = PAGE_TOKENS / APART;
  float scores[TOKENS] = {};
  for (int at = threadIdx.x % 8 * N; at < op.cache.head_size; at += 8 * N) {
    float q[N], k[N];
    load_floats<N>(q, query + at);
    UNROLL
    for (int i = 0; i < TOKENS; i++) {
      if (GENERAL && op.scales.data) {
        op.dequantize<N>(k, about.sequence, first + i * APART + threadIdx.x / 8, op.kv_head(head), false, at);
      } else {
        load_floats<N>(k, keys + (i * APART + threadIdx.x / 8) * op.cache.head_size + at);
      }
      UNROLL
      for (int j = 0; j < N; j++) scores[i] += q[j] * k[j];
    }
  }
  UNROLL
  for (int i = 0; i < TOKENS; i++) {
    const int token = first + i * APART + threadIdx.x / 8;
    const float score = reduce_lanes<8>(scores[i]) * op.scale;
    if (threadIdx.x % 8 == 0 && token <= about.position) op.scores_of(row, head)[token] = score;
  }
}

// Block (row and head, run of 8 * N dimensions).
template <typename T, int N, bool GENERAL>
__global__ void row_weighted_sum_kernel(const Attention op) {
  __shared__ float shares[NAIVE_SUM_THREADS / 32][8 * N];
  pdl_launch_dependents();
  pdl_wait();
  const int row = blockIdx.x / op.heads, head = blockIdx.x % op.heads, first = blockIdx.y * 8 * N;
  const int dimension = first + threadIdx.x % 8 * N;
  const StepRow about = op.step.rows[row];
  const T *values = static_cast<const T *>(op.cache.data) + op.cache.values_offset() +
                    op.kv_head(head) * op.cache.head_elements() + dimension;
  const int length = dimension < op.cache.head_size ? about.position + 1 : 0;
  float sums[N] = {};
#pragma unroll 4
  for (int token = op.first_seen<GENERAL>(about.position) + threadIdx.x / 8; token < length;
       token += NAIVE_SUM_THREADS / 8) {
    float v[N];
    if (GENERAL && op.scales.data) {
      op.dequantize<N>(v, about.sequence, token, op.kv_head(head), true, dimension);
    } else {
      load_floats<N>(v, values + op.cache.offset(op.step.pages_of(about.sequence), token));
    }
    const float weight = op.scores_of(row, head)[token];
    UNROLL
    for (int j = 0; j < N; j++) sums[j] += weight * v[j];
  }
  UNROLL
  for (int j = 0; j < N; j++) {
    UNROLL
    for (int gap = 8; gap < 32; gap *= 2) sums[j] += __shfl_xor_sync(ALL_LANES, sums[j], gap);
    if (threadIdx.x % 32 < 8) shares[threadIdx.x / 32][threadIdx.x % 8 * N + j] = sums[j];
  }
  __syncthreads();
  const int index = threadIdx.x;
  if (index >= 8 * N || first + index >= op.cache.head_size) return;
  float sum = 0;
  UNROLL
  for (const auto &share : shares) sum += share[index];
  static_cast<T *>(op.attended)[op.vector_at(row, head) + first + index] = static_cast<T>(sum);
}

// A warp for each row and head. Up to 32 * HELD scores stay in registers; any further ones are read again.
template <bool WINDOWED>
__global__ void softmax_kernel(const Attention op) {
  constexpr int HELD = 32;
  pdl_launch_dependents();
  pdl_wait();
  const int vector = blockIdx.x * (NAIVE_THREADS / 32) + threadIdx.x / 32, row = vector / op.heads;
  if (row >= op.step.shape.rows) return;
  const int position = op.step.rows[row].position,
            first = op.first_seen<WINDOWED>(position) + threadIdx.x % 32;
  float *scores = op.scores_of(row, vector % op.heads) + first;
  const int length = position + 1 - first;
  float held[HELD], top = -INFINITY, total = 0;
  UNROLL
  for (int i = 0; i < HELD; i++) held[i] = 32 * i < length ? scores[32 * i] : -INFINITY;
  UNROLL
  for (float score : held) top = fmaxf(top, score);
  for (int at = 32 * HELD; at < length; at += 32) top = fmaxf(top, scores[at]);
  top = reduce_lanes(top, Max{});
  const auto weight = [&](float score) { return fast_exp2((score - top) * LOG2_E); };
  UNROLL
  for (float &score : held) total += score = weight(score);
  for (int at = 32 * HELD; at < length; at += 32) total += weight(scores[at]);
  const float factor = 1 / reduce_lanes(total);
  UNROLL
  for (int i = 0; i < HELD; i++) {
    if (32 * i < length) scores[32 * i] = held[i] * factor;
  }
  for (int at = 32 * HELD; at < length; at += 32) scores[at] = weight(scores[at]) * factor;
}

// Calls `body` with a value of T, and the row kernels' N and GENERAL as constants. Rare head sizes have only
// one kernel.
template <typename Body>
static void with_row_form(const Attention &op, Body body) {
  with_float_type(op.type, [&](auto value) {
    with_index<3>(op.cache.head_size % 8 != 0 ? 2 : op.is_general(), [&](auto index) {
      constexpr int I = decltype(index)::value;
      body(value, std::integral_constant < int, I == 2 ? 1 : 8 > {}, std::bool_constant<I != 0>{});
    });
  });
}

void attention_scores(Stream &stream, const Attention &op) {
  const StepShape &shape = op.step.shape;
  const int pages = op.step.pages_per_sequence;
  if (shape.tiles > 0) {
    with_16_bit_type(op.type, [&](auto value) {
      using T = decltype(value);
      with_panels(op, [&](auto panels, auto general) {
        constexpr int PANELS = decltype(panels)::value;
        launch(stream, tile_scores_kernel<T, PANELS, decltype(general)::value>,
               {dim3(shape.tiles * op.heads, pages), NAIVE_THREADS, size_t{PANEL_BYTES} * PANELS}, op);
      });
    });
    return;
  }
  with_row_form(op, [&](auto value, auto n, auto general) {
    launch(stream, row_scores_kernel<decltype(value), decltype(n)::value, decltype(general)::value>,
           {dim3(shape.rows * op.heads, pages), NAIVE_THREADS}, op);
  });
}

void attention_softmax(Stream &stream, const Attention &op) {
  launch(stream, op.window == NO_WINDOW ? softmax_kernel<false> : softmax_kernel<true>,
         {dim3(blocks_of(op.step.shape.rows * op.heads, NAIVE_THREADS / 32)), NAIVE_THREADS}, op);
}

void attention_weighted_sum(Stream &stream, const Attention &op) {
  const StepShape &shape = op.step.shape;
  const int size = op.cache.head_size;
  if (shape.tiles > 0) {
    with_16_bit_type(op.type, [&](auto value) {
      using T = decltype(value);
      with_panels(op, [&](auto panels, auto general) {
        constexpr int PANELS = decltype(panels)::value;
        launch(stream, tile_weighted_sum_kernel<T, PANELS, decltype(general)::value>,
               {dim3(shape.tiles * op.heads, value_blocks(size)), NAIVE_THREADS,
                size_t{2} * PANEL_BYTES * value_panels(PANELS)},
               op);
      });
    });
    return;
  }
  with_row_form(op, [&](auto value, auto n, auto general) {
    launch(stream, row_weighted_sum_kernel<decltype(value), decltype(n)::value, decltype(general)::value>,
           {dim3(shape.rows * op.heads, blocks_of(size, 8 * decltype(n)::value)), NAIVE_SUM_THREADS}, op);
  });
}
