// The parts of attention on Tensor Cores, for the flash kernel and the materialised baseline. A warp holds 16
// query rows. A page's keys or values sit in shared memory as PANELS tiles of 64 tokens by 64 dimensions;
// dimensions past the head's size are zeros.
#pragma once

#include "kernels/cuda/launchers.cuh"

constexpr int PANEL_BYTES = PAGE_TOKENS * TILE_ROW_BYTES;
constexpr int TILE_THREADS = 128;  // of the kernels that use load_page
static_assert(PAGE_TOKENS == 64);

// A warp's 16 rows by 64 columns in mma's layout for sums: entry i is at (frag_row(i), frag_col(i)).
using Panel = float[32];
using Operand = uint32_t[4][4];  // the same as four of mma's a operands

template <typename T>
__device__ inline void round_panel(Operand &out, const Panel &panel) {
  UNROLL
  for (int i = 0; i < 16; i++) out[i / 4][i % 4] = round_pair<T>(panel[2 * i], panel[2 * i + 1]);
}

// The running state of a lane's two rows. Totals stay spread over the four lanes of a row until the end.
// Weights are relative to a score that may lag the largest by a factor of 2^SLACK, which 16 bits hold with
// the same precision, so most pages need no rescaling.
struct OnlineSoftmax {
  static constexpr float SLACK = 6;
  float base[2], total[2] = {}, shrink[2];

  // Within a window a row may see nothing of its tile's first pages, and -INFINITY less itself is NaN.
  __device__ explicit OnlineSoftmax(bool windowed) { base[0] = base[1] = windowed ? NO_SCORE : -INFINITY; }

  // A row's base after a page. No other row sways it.
  __device__ static float next_base(float base, float top) { return top > base + SLACK ? top : base; }

  // The largest scaled score that this lane has of one of its rows.
  __device__ static float lane_top(const Panel &scores, int row, float scale) {
    float tops[2];
    UNROLL
    for (int i = 0; i < 16; i++) {
      const float score = scores[frag_index(row, i / 2, i % 2)];
      tops[i % 2] = i < 2 ? score : fmaxf(tops[i % 2], score);
    }
    return fmaxf(tops[0], tops[1]) * scale;
  }

  // Turns a page's scores into weights. `scale` is positive, and includes log2(e). Returns, for the whole
  // warp, whether sums over earlier pages need rescale().
  __device__ bool absorb(Panel &scores, float scale) {
    const float top[2] = {lane_top(scores, 0, scale), lane_top(scores, 1, scale)};
    float totals[4];
    const bool rises = __any_sync(ALL_LANES, top[0] > base[0] + SLACK || top[1] > base[1] + SLACK);
    if (rises) {
      UNROLL
      for (int row = 0; row < 2; row++) {
        const float risen = next_base(base[row], reduce_lanes<4>(top[row], Max{}));
        shrink[row] = fast_exp2(base[row] - risen);
        total[row] = __fmul_rn(total[row], shrink[row]);
        base[row] = risen;
      }
    }
    UNROLL
    for (int i = 0; i < 32; i++) {
      scores[i] = fast_exp2(fmaf(scores[i], scale, -base[frag_half(i)]));
      totals[i % 4] = i < 4 ? scores[i] : totals[i % 4] + scores[i];
    }
    UNROLL
    for (int row = 0; row < 2; row++) total[row] += totals[2 * row] + totals[2 * row + 1];
    return rises;
  }

  template <int PANELS>
  __device__ void rescale(Panel (&sums)[PANELS]) const {
    UNROLL
    for (int i = 0; i < 32 * PANELS; i++) sums[i / 32][i % 32] *= shrink[frag_half(i)];
  }

  __device__ float2 inverse_totals() const {
    return make_float2(fast_reciprocal(reduce_lanes<4>(total[0])),
                       fast_reciprocal(reduce_lanes<4>(total[1])));
  }
};

// A wider head's sums would not fit the registers, nor two of its pages the shared memory. So blocks share
// its values out, and each computes all the scores.
__host__ __device__ constexpr int value_panels(int panels) { return panels < 2 ? panels : 2; }
inline int value_blocks(int head_size) { return blocks_of(head_size, 128); }

__host__ __device__ inline int group_tiles(const Attention &op) {
  return blocks_of(op.heads / op.cache.kv_heads, MAX_GROUPED_HEADS);
}

// Block (x, y) takes tile x / heads for head x % heads, and share y of the values. Positions and pages count
// from the first page that the tile sees.
//
// With SINGLES, a tile's rows are up to eight query heads of one decoding row that share their keys, and x
// counts those tiles.
template <typename T, int PANELS, bool GENERAL, bool SINGLES = false>
struct AttentionTile {
  static constexpr int VALUE_PANELS = value_panels(PANELS);
  static constexpr int PAGE_BYTES = PANELS * PANEL_BYTES, VALUE_BYTES = VALUE_PANELS * PANEL_BYTES;

  const Attention &op;
  const int head;  // or the first of them
  StepTile tile;
  const int skipped;  // tokens before that page
  const int length;   // of the context
  const int *const pages;
  const T *const cache;

  __device__ explicit AttentionTile(const Attention &attention)
      : op(attention),
        head(SINGLES ? first_of_group() : blockIdx.x % op.heads),
        tile(SINGLES ? single_tile() : op.step.tiles[blockIdx.x / op.heads]),
        skipped(op.first_seen<GENERAL>(tile.position) / PAGE_TOKENS * PAGE_TOKENS),
        length(tile.position - skipped + (SINGLES ? 1 : tile.rows)),
        pages(op.step.pages_of(tile.sequence) + skipped / PAGE_TOKENS),
        cache(static_cast<const T *>(op.cache.data) + op.kv_head(head) * op.cache.head_elements()) {
    tile.position -= skipped;
  }

  __device__ int first_of_group() const {
    const int tiles = group_tiles(op), kv_head = blockIdx.x / tiles % op.cache.kv_heads;
    return kv_head * (op.heads / op.cache.kv_heads) + blockIdx.x % tiles * MAX_GROUPED_HEADS;
  }
  __device__ StepTile single_tile() const {
    const int row = op.step.single_row(blockIdx.x / (group_tiles(op) * op.cache.kv_heads));
    const int group = op.heads / op.cache.kv_heads;
    return {row, min(MAX_GROUPED_HEADS, group - head % group), op.step.rows[row].position,
            op.step.rows[row].sequence};
  }
  __device__ size_t vector_at(int row) const {
    return SINGLES ? op.vector_at(tile.first_row, head + row) : op.vector_at(tile.first_row + row, head);
  }

  __device__ int page_count() const { return blocks_of(length, PAGE_TOKENS); }
  __device__ static int first_value() { return PANELS > VALUE_PANELS ? blockIdx.y * 64 * VALUE_PANELS : 0; }

  // As load_page, from an INT8 cache. The values pass through registers, so the copy is complete on return.
  template <bool VALUES>
  __device__ void dequantize_page(char *shared, int page, size_t stored) const {
    const int size = op.cache.head_size, piece = threadIdx.x % 8, kv_head = op.kv_head(head);
    const Int8 *codes = static_cast<const Int8 *>(op.cache.data) + stored * op.cache.page_elements() +
                        kv_head * op.cache.head_elements() + (VALUES ? op.cache.values_offset() : 0);
    const float *scales = op.scales_of(kv_head, VALUES) + stored * op.scales.page_elements();
#pragma unroll 4
    for (int i = 0; i < (VALUES ? VALUE_PANELS : PANELS) * 512 / TILE_THREADS; i++) {
      const int panel = i * TILE_THREADS / 512, token = i * TILE_THREADS % 512 / 8 + threadIdx.x / 8;
      const int dimension = (VALUES ? first_value() : 0) + panel * 64 + piece * 8;
      const bool valid = page * PAGE_TOKENS + token < length && dimension < size;
      const float scale = valid ? scales[token] : 0;
      float eight[8];
      load_floats<8>(eight, codes + (valid ? token * size + dimension : 0));
      UNROLL
      for (float &x : eight) x *= scale;
      store_floats<8>(reinterpret_cast<T *>(shared + panel * PANEL_BYTES + swizzled(token, piece)), eight);
    }
  }

  // Tokens past the context become zeros, since a page may hold NaN there.
  template <bool VALUES>
  __device__ void load_page(char *shared, int page) const {
    load_page<VALUES>(shared, page, pages[page]);
  }

  // `stored` is the page's number in the cache.
  template <bool VALUES>
  __device__ void load_page(char *shared, int page, size_t stored) const {
    if (GENERAL && op.scales.data) return dequantize_page<VALUES>(shared, page, stored);
    const int size = op.cache.head_size, piece = threadIdx.x % 8;
    const T *source = cache + stored * op.cache.page_elements() + (VALUES ? op.cache.values_offset() : 0);
    UNROLL
    for (int i = 0; i < (VALUES ? VALUE_PANELS : PANELS) * 512 / TILE_THREADS; i++) {
      const int panel = i * TILE_THREADS / 512, token = i * TILE_THREADS % 512 / 8 + threadIdx.x / 8;
      const int dimension = (VALUES ? first_value() : 0) + panel * 64 + piece * 8;
      const bool valid = page * PAGE_TOKENS + token < length && dimension < size;
      copy_async(shared + panel * PANEL_BYTES + swizzled(token, piece),
                 source + (valid ? token * size + dimension : 0), valid);
    }
  }

  // Rows past the tile repeat its last one.
  __device__ void load_query(Operand (&query)[PANELS]) const {
    UNROLL
    for (int half_index = 0; half_index < 2; half_index++) {
      const int row = min(SINGLES ? lane_row() : frag_row(2 * half_index), tile.rows - 1);
      const T *source = static_cast<const T *>(op.query) + vector_at(row) + frag_col(0);
      UNROLL
      for (int i = 0; i < PANELS * 8; i++) {
        query[i / 8][i / 2 % 4][i % 2 * 2 + half_index] =
            8 * i < op.cache.head_size ? *reinterpret_cast<const uint32_t *>(source + 8 * i) : 0;
      }
    }
  }

  __device__ static void gemm_qk(Panel &scores, const Operand (&query)[PANELS], const char *keys) {
    UNROLL
    for (float &score : scores) score = 0;
    UNROLL
    for (int i = 0; i < PANELS * 4; i++) {
      UNROLL
      for (int group = 0; group < 4; group++) {
        uint32_t b[4];
        load_b_operands(b, keys + i / 4 * PANEL_BYTES, group * 16, i % 4);
        mma<T>(&scores[group * 8], query[i / 4][i % 4], b[0], b[1]);
        mma<T>(&scores[group * 8 + 4], query[i / 4][i % 4], b[2], b[3]);
      }
    }
  }

  // Hides the tokens that come after a row's own, or before its window. Most pages have none.
  __device__ void mask(Panel &scores, int page) const {
    const int visible = tile.position - page * PAGE_TOKENS;  // the last column that the tile's first row sees
    const int warp_lead = visible + (SINGLES ? 0 : static_cast<int>(threadIdx.x / 32 * 16));
    if (warp_lead >= PAGE_TOKENS - 1 && (!GENERAL || op.sees(warp_lead + (SINGLES ? 0 : 15)))) return;
    // Rows past the tile see what its last one does: stale keys would sway the warp's vote on rescaling.
    const auto lead = [&](int i) {
      return visible + (SINGLES ? 0 : min(frag_row(i), tile.rows - 1)) - frag_col(0);
    };
    const int leads[2] = {lead(0), lead(2)};
    UNROLL
    for (int i = 0; i < 32; i++) {
      const bool seen =
          GENERAL ? op.sees(leads[frag_half(i)] - frag_offset(i)) : frag_offset(i) <= leads[frag_half(i)];
      scores[i] = seen ? scores[i] : -INFINITY;
    }
  }

  __device__ static void gemm_pv(Panel (&sums)[VALUE_PANELS], const Operand &weights, const char *values) {
    const int lane = threadIdx.x % 32;
    UNROLL
    for (int step = 0; step < 4; step++) {
      UNROLL
      for (int i = 0; i < VALUE_PANELS * 4; i++) {
        uint32_t b[4];
        load_matrices<true>(
            b, values + i / 4 * PANEL_BYTES + swizzled(step * 16 + lane % 16, i % 4 * 2 + lane / 16));
        mma<T>(&sums[i / 4][i % 4 * 8], weights[step], b[0], b[1]);
        mma<T>(&sums[i / 4][i % 4 * 8 + 4], weights[step], b[2], b[3]);
      }
    }
  }

  // Neighbouring lanes swap pairs, so that each stores four dimensions and a row's stores fill whole sectors.
  __device__ void store(const Panel (&sums)[VALUE_PANELS], float2 factors) const {
    const bool odd = threadIdx.x % 2;
    const int first = first_value() + (odd ? 8 : 0) + threadIdx.x % 4 / 2 * 4;
    UNROLL
    for (int half_index = 0; half_index < 2; half_index++) {
      const int row = frag_row(2 * half_index);
      const float factor = half_index ? factors.y : factors.x;
      T *out = static_cast<T *>(op.attended) + vector_at(row) + first;
      UNROLL
      for (int group = 0; group < VALUE_PANELS * 4; group++) {
        const float *four = &sums[group / 4][group % 4 * 8 + 2 * half_index];
        const uint32_t left = round_pair<T>(four[0] * factor, four[1] * factor),
                       right = round_pair<T>(four[4] * factor, four[5] * factor);
        const uint32_t received = __shfl_xor_sync(ALL_LANES, odd ? left : right, 1);
        store_if(row < tile.rows && first + group * 16 < op.cache.head_size, out + group * 16,
                 odd ? make_uint2(received, right) : make_uint2(left, received));
      }
    }
  }
};
