// The GEMM of a tile of queries, or of their weights, with one page of keys or of values.
#pragma once

#include "kernels/cpu/ops/tile.h"

// The tile for decode with GQA. A larger one would mostly multiply zeros.
enum { FEW_ROWS = TILE_ROWS / 2 < 4 ? TILE_ROWS / 2 : 4 };

// out [m, n] = or += left [m, k] x matrix [k, n]
typedef struct {
  float *out;
  int m, n, k;
  bool add;
  Left left;
  const char *matrix;
  // Decode waits for memory, so it asks meanwhile for half of the next page's keys and half of its values.
  const char *next_keys, *next_values;
} PageGemm;

INLINE void gemm_page_tile(PageGemm gemm, Tile tile, int first) {
  const size_t bytes = dtype_bytes(tile.type), half_bytes = bytes * tile.vectors * LANES / 2;
  const Right right = {gemm.matrix + first * bytes, PANEL * bytes, gemm.n * bytes};
  Vec sums[MAX_SUMS];
  tile_clear(sums, tile);
  if (gemm.add) tile_load(sums, tile, gemm.out + first, gemm.n);
  size_t ahead = first * bytes * gemm.k / 2;
  UNROLL_BY(2)
  for (int k = 0; k < gemm.k; k++, ahead += half_bytes) {
    for (size_t at = 0; tile.rows < TILE_ROWS && at < half_bytes; at += 64) {
      __builtin_prefetch(gemm.next_keys + ahead + at, 0, 2);
      __builtin_prefetch(gemm.next_values + ahead + at, 0, 2);
    }
    tile_step(sums, tile, gemm.left, right, k);
  }
  tile_store(gemm.out + first, gemm.n, sums, tile);
}

INLINE void gemm_page_rows(PageGemm gemm, Tile widest) {
  int first = 0;
  for (; widest.vectors > PANEL_VECTORS && first + widest.vectors * LANES <= gemm.n;
       first += widest.vectors * LANES)
    gemm_page_tile(gemm, widest, first);
  for (; first < gemm.n; first += PANEL)
    gemm_page_tile(gemm, (Tile){widest.rows, PANEL_VECTORS, widest.type}, first);
}

INLINE void gemm_page_as(PageGemm gemm, DType type) {
  switch (gemm.m) {
    case 1: gemm_page_rows(gemm, (Tile){1, GROUP_VECTORS, type}); break;
    case FEW_ROWS: gemm_page_rows(gemm, (Tile){FEW_ROWS, 2 * PANEL_VECTORS, type}); break;
    default: gemm_page_rows(gemm, (Tile){TILE_ROWS, PANEL_VECTORS, type});
  }
}

INLINE void gemm_page(PageGemm gemm, DType type) {
  switch (type) {
    case DTYPE_F32: gemm_page_as(gemm, DTYPE_F32); break;
    case DTYPE_F16: gemm_page_as(gemm, DTYPE_F16); break;
    case DTYPE_BF16: gemm_page_as(gemm, DTYPE_BF16); break;
    default: gemm_page_as(gemm, DTYPE_I8);
  }
}
