// The parts of attention on Tensor Cores, for the flash kernel and the materialised baseline. A warp holds 16
// query rows. A page's keys or values sit in shared memory as PANELS tiles of 64 tokens by 64 dimensions;
// dimensions past the head's size are zeros.
#pragma once

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/kernels.cuh"

constexpr int PANEL_BYTES = PAGE_TOKENS * TILE_ROW_BYTES;
static_assert(PAGE_TOKENS == 64);

// A warp's 16 rows by 64 columns in mma's layout for sums: entry i is in row half i / 2 % 2.
using Panel = float[32];
using Operand = uint32_t[4][4];  // the same as four of mma's a operands

__device__ inline int panel_row(int i) {
  return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
}
__device__ inline int panel_column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

template <typename T>
__device__ inline void round_panel(Operand &out, const Panel &panel) {
  UNROLL
  for (int i = 0; i < 16; i++) out[i / 4][i % 4] = round_pair<T>(panel[2 * i], panel[2 * i + 1]);
}

template <typename T, int PANELS, int THREADS, bool WGMMA = false>
struct AttentionTile {
  static constexpr int PAGE_BYTES = PANELS * PANEL_BYTES;

  const Attention &op;
  const StepTile tile;
  const int head, length;  // of the context
  const int *const pages;
  const T *const cache;

  __device__ AttentionTile(const Attention &attention, int tile_index, int head_index)
      : op(attention),
        tile(op.step.tiles[tile_index]),
        head(head_index),
        length(tile.position + tile.rows),
        pages(op.step.pages_of(tile.sequence)),
        cache(static_cast<const T *>(op.cache.data) + op.kv_head(head) * op.cache.head_elements()) {}

  __device__ int page_count() const { return blocks_of(length, PAGE_TOKENS); }

  // Tokens past the context become zeros, since a page may hold NaN there.
  __device__ void load_page(char *shared, int page, bool values) const {
    const int size = op.cache.head_size, piece = threadIdx.x % 8;
    const T *source =
        cache + pages[page] * op.cache.page_elements() + (values ? op.cache.values_offset() : 0);
    UNROLL
    for (int i = 0; i < PANELS * 512 / THREADS; i++) {
      const int panel = i * THREADS / 512, token = i * THREADS % 512 / 8 + threadIdx.x / 8;
      const int dimension = panel * 64 + piece * 8;
      const bool valid = page * PAGE_TOKENS + token < length && dimension < size;
      copy_async(shared + panel * PANEL_BYTES + swizzled(token, piece),
                 source + (valid ? token * size + dimension : 0), valid);
    }
  }

  __device__ void load_query(Operand (&query)[PANELS]) const {
    UNROLL
    for (int i = 0; i < PANELS * 16; i++) {
      const int row = panel_row(2 * i), dimension = panel_column(2 * i);
      const T *source =
          static_cast<const T *>(op.query) + op.vector_at(tile.first_row + row, head) + dimension;
      const bool valid = row < tile.rows && dimension < op.cache.head_size;
      query[i / 16][i / 4 % 4][i % 4] = valid ? *reinterpret_cast<const uint32_t *>(source) : 0;
    }
  }

  // With WGMMA the two products only start, and each is one group to wait for.
  __device__ static void multiply_keys(Panel &scores, const Operand (&query)[PANELS], const char *keys) {
    if constexpr (WGMMA) {
#if BUILT_FOR_HOPPER
      wgmma_begin();
      UNROLL
      for (int i = 0; i < PANELS * 4; i++) {
        wgmma_registers<T, false>(scores, query[i / 4][i % 4],
                                  tile_descriptor(keys) + i / 4 * PANEL_BYTES / 16 + i % 4 * 2, i > 0);
      }
      wgmma_commit();
#endif
    } else {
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
  }

  __device__ static void multiply_values(Panel (&sums)[PANELS], const Operand &weights, const char *values) {
    if constexpr (WGMMA) {
#if BUILT_FOR_HOPPER
      wgmma_begin();
      UNROLL
      for (int i = 0; i < PANELS * 4; i++) {
        const int offset = i % PANELS * PANEL_BYTES + i / PANELS * 16 * TILE_ROW_BYTES;
        wgmma_registers<T, true>(sums[i % PANELS], weights[i / PANELS], tile_descriptor(values) + offset / 16,
                                 true);
      }
      wgmma_commit();
#endif
    } else {
      const int lane = threadIdx.x % 32;
      UNROLL
      for (int step = 0; step < 4; step++) {
        UNROLL
        for (int i = 0; i < PANELS * 4; i++) {
          uint32_t b[4];
          load_matrices<true>(
              b, values + i / 4 * PANEL_BYTES + swizzled(step * 16 + lane % 16, i % 4 * 2 + lane / 16));
          mma<T>(&sums[i / 4][i % 4 * 8], weights[step], b[0], b[1]);
          mma<T>(&sums[i / 4][i % 4 * 8 + 4], weights[step], b[2], b[3]);
        }
      }
    }
  }

  // Waits until `panel` is complete, and at most PENDING later products are not.
  template <int PENDING>
  __device__ static void await([[maybe_unused]] Panel &panel) {
#if BUILT_FOR_HOPPER
    if constexpr (WGMMA) wgmma_wait<PENDING>(), wgmma_settle(panel);
#endif
  }

  // Waits for the copies of all but PENDING later groups, in the whole block.
  template <int PENDING>
  __device__ static void await_pages() {
    wait_for_copies<PENDING>();
#if BUILT_FOR_HOPPER
    if constexpr (WGMMA) publish_to_wgmma();
#endif
    __syncthreads();
  }

  // Neighbouring lanes swap pairs, so that each stores four dimensions and a row's stores fill whole sectors.
  __device__ void store(const Panel (&sums)[PANELS], const float (&factors)[2]) const {
    const bool odd = threadIdx.x % 2;
    UNROLL
    for (int i = 0; i < PANELS * 8; i++) {
      const int half_index = i % 2, group = i / 2, row = panel_row(2 * half_index);
      const float *four = &sums[group / 4][group % 4 * 8 + 2 * half_index], factor = factors[half_index];
      const uint32_t left = round_pair<T>(four[0] * factor, four[1] * factor),
                     right = round_pair<T>(four[4] * factor, four[5] * factor);
      const uint32_t received = __shfl_xor_sync(ALL_LANES, odd ? left : right, 1);
      const int dimension = group * 16 + (odd ? 8 : 0) + threadIdx.x % 4 / 2 * 4;
      if (row >= tile.rows || dimension >= op.cache.head_size) continue;
      T *out = static_cast<T *>(op.attended) + op.vector_at(tile.first_row + row, head) + dimension;
      *reinterpret_cast<uint2 *>(out) = odd ? make_uint2(received, right) : make_uint2(left, received);
    }
  }
};
