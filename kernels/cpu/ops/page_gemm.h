// The product of a tile of queries, or of their weights, with one page of keys or of values.
#pragma once

#include "kernels/cpu/ops/tile.h"

// The tile for decode with grouped heads. A larger one would mostly multiply zeros.
enum { FEW_ROWS = TILE_ROWS / 2 < 4 ? TILE_ROWS / 2 : 4 };

// out [rows, width] = or += left [rows, depth] x matrix [depth, width]
typedef struct {
  float *out;
  int rows, width, depth;
  bool add;
  Left left;
  const char *matrix;
  // Decode waits for memory, so it asks meanwhile for half of the next page's keys and half of its values.
  const char *next_keys, *next_values;
} PageProduct;

INLINE void multiply_page_tile(PageProduct product, Tile tile, int first) {
  const size_t bytes = dtype_bytes(tile.type), half_bytes = bytes * tile.vectors * LANES / 2;
  const Right right = {product.matrix + first * bytes, PANEL * bytes, product.width * bytes};
  Vec sums[MAX_SUMS];
  tile_clear(sums, tile);
  if (product.add) tile_load(sums, tile, product.out + first, product.width);
  size_t ahead = first * bytes * product.depth / 2;
  UNROLL_BY(2)
  for (int k = 0; k < product.depth; k++, ahead += half_bytes) {
    for (size_t at = 0; tile.rows < TILE_ROWS && at < half_bytes; at += 64) {
      __builtin_prefetch(product.next_keys + ahead + at, 0, 2);
      __builtin_prefetch(product.next_values + ahead + at, 0, 2);
    }
    tile_step(sums, tile, product.left, right, k);
  }
  tile_store(product.out + first, product.width, sums, tile);
}

INLINE void multiply_page_rows(PageProduct product, Tile widest) {
  int first = 0;
  for (; widest.vectors > PANEL_VECTORS && first + widest.vectors * LANES <= product.width;
       first += widest.vectors * LANES)
    multiply_page_tile(product, widest, first);
  for (; first < product.width; first += PANEL)
    multiply_page_tile(product, (Tile){widest.rows, PANEL_VECTORS, widest.type}, first);
}

INLINE void multiply_page_as(PageProduct product, DType type) {
  switch (product.rows) {
    case 1: multiply_page_rows(product, (Tile){1, GROUP_VECTORS, type}); break;
    case FEW_ROWS: multiply_page_rows(product, (Tile){FEW_ROWS, 2 * PANEL_VECTORS, type}); break;
    default: multiply_page_rows(product, (Tile){TILE_ROWS, PANEL_VECTORS, type});
  }
}

INLINE void multiply_page(PageProduct product, DType type) {
  switch (type) {
    case DTYPE_F32: multiply_page_as(product, DTYPE_F32); break;
    case DTYPE_F16: multiply_page_as(product, DTYPE_F16); break;
    default: multiply_page_as(product, DTYPE_BF16);
  }
}
