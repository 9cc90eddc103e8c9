// The register tile under every GEMM: each input is broadcast and multiplied by a few vectors of outputs.
// An output sums its terms in order whatever the tile's shape, so neither threads nor batching change a bit.
#pragma once

#include "kernels/cpu/ops/row_ops.h"

enum { GROUP_VECTORS = GROUP / LANES, MAX_SUMS = 24 };
_Static_assert(TILE_ROWS *PANEL_VECTORS <= MAX_SUMS && GROUP_VECTORS <= MAX_SUMS && 2 * PANEL <= GROUP,
               "tiles must fit");

// Constants wherever a tile is used. Its sums are [rows, vectors].
typedef struct {
  int rows, vectors;
  DType type;
} Tile;

// GemmInput k of row r is values[r * row_stride + k * step].
typedef struct {
  const float *values;
  size_t row_stride, step;
} Left;

// Panels side by side, in bytes.
typedef struct {
  const char *data;
  size_t panel_stride, step;
} Right;

INLINE const char *right_at(Right right, size_t k, int vector, size_t vector_bytes) {
  return right.data + k * right.step + vector / PANEL_VECTORS * right.panel_stride +
         vector % PANEL_VECTORS * vector_bytes;
}

INLINE void tile_clear(Vec *sums, Tile tile) {
  UNROLL
  for (int i = 0; i < tile.rows * tile.vectors; i++) sums[i] = vec_all(0);
}

INLINE void tile_load(Vec *sums, Tile tile, const float *values, size_t stride) {
  UNROLL
  for (int i = 0; i < tile.rows * tile.vectors; i++)
    sums[i] = vec_load(values + i / tile.vectors * stride + (size_t)(i % tile.vectors) * LANES);
}

INLINE void tile_store(float *out, size_t stride, const Vec *sums, Tile tile) {
  UNROLL
  for (int i = 0; i < tile.rows * tile.vectors; i++)
    vec_store(out + i / tile.vectors * stride + (size_t)(i % tile.vectors) * LANES, sums[i]);
}

// Vectors of weights that a step loads before it multiplies. All at once is fastest, unless they and the sums
// leave no register for an input.
INLINE int vectors_at_once(Tile tile) {
  return tile.rows > 1 && (tile.rows + 1) * tile.vectors >= REGISTERS ? 1 : tile.vectors;
}

INLINE void tile_step(Vec *sums, Tile tile, Left left, Right right, size_t k) {
  const int count = vectors_at_once(tile);
  UNROLL
  for (int first = 0; first < tile.vectors; first += count) {
    Vec *part = sums + first;
    Vec weights[GROUP_VECTORS];
    UNROLL
    for (int v = 0; v < count; v++)
      weights[v] = vec_load_as(right_at(right, k, first + v, LANES * dtype_bytes(tile.type)), tile.type);
    UNROLL
    for (int r = 0; r < tile.rows; r++) {
      const Vec input = vec_all(left.values[r * left.row_stride + k * left.step]);
      UNROLL
      for (int v = 0; v < count; v++)
        part[r * tile.vectors + v] = vec_fma(input, weights[v], part[r * tile.vectors + v]);
    }
  }
}

// `inputs` is [rows, QUANTUM_BLOCK], and k counts in steps of DOT_DEPTH.
INLINE void tile_dot_step(Ints *sums, Tile tile, const Quantum *inputs, Right right, size_t k) {
  const int count = vectors_at_once(tile);
  UNROLL
  for (int first = 0; first < tile.vectors; first += count) {
    Ints *part = sums + first;
    Ints weights[GROUP_VECTORS];
    UNROLL
    for (int v = 0; v < count; v++)
      weights[v] = vec_load_int8(right_at(right, k, first + v, (size_t)LANES * DOT_DEPTH));
    UNROLL
    for (int r = 0; r < tile.rows; r++) {
      int32_t quanta = 0;
      _Static_assert(sizeof quanta == DOT_DEPTH * sizeof(Quantum), "a lane holds one step's inputs");
      memcpy(&quanta, inputs + (size_t)r * QUANTUM_BLOCK + k * DOT_DEPTH, sizeof quanta);
      UNROLL
      for (int v = 0; v < count; v++)
        part[r * tile.vectors + v] = vec_dot(part[r * tile.vectors + v], weights[v], ints_all(quanta));
    }
  }
}
