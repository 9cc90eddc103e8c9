// The products of one task of a GEMM: some packed rows by one group of the matrix, in tiles that suit the
// count of rows, and the prefetches that keep memory busy meanwhile.
#pragma once

#include "kernels/cpu/ops/inputs.h"

enum { GROUP_PANELS = GROUP / PANEL };
_Static_assert(SLICES == 1 || 6 * GROUP_VECTORS <= MAX_SUMS, "only unsliced panels are read in stretches");

// Steps that use up a cache line of each panel, and that line's prefetch.
INLINE size_t line_steps(Right right) { return right.step < 64 ? 64 / right.step : 1; }

// A tile's weights, and the memory to ask for while it reads them: as many bytes in all, spread over `panels`
// panels from `ahead` on.
typedef struct {
  Right right;
  ptrdiff_t ahead;  // from right.data
  int panels;
} Weights;

// A tile reads `spread` lines of each of its panels for one that it asks of each of those. In a round of that
// many lines, each takes its turn with some of the panels, so that the requests come evenly.
INLINE void prefetch_line(Tile tile, Weights weights, size_t k) {
  const size_t panels = tile.vectors / PANEL_VECTORS, spread = weights.panels / panels;
  const size_t round = k / line_steps(weights.right) / spread, turn = k / line_steps(weights.right) % spread;
  UNROLL
  for (size_t panel = turn * panels; panel < (turn + 1) * panels; panel++) {
    const char *line = weights.right.data + round * line_steps(weights.right) * weights.right.step +
                       panel * weights.right.panel_stride + weights.ahead;
    __builtin_prefetch(line);
    if (weights.right.step > 64) __builtin_prefetch(line + 64);
  }
}

INLINE Weights moved_by(Weights weights, size_t bytes) {
  weights.right.data += bytes;
  return weights;
}

INLINE Weights slice_of(Weights weights, size_t slice) {
  return moved_by(weights, slice * (weights.right.panel_stride / SLICES));
}

// out = or += the product over `columns`.
INLINE void gemm_floats(float *out, bool add, Tile tile, const FloatChunk *chunk, Weights weights,
                        int columns) {
  Vec sums[MAX_SUMS];
  tile_clear(sums, tile);
  if (add) tile_load(sums, tile, out, GROUP);
  for (int first = 0; first < columns; first += COLUMN_MULTIPLE, chunk++) {
    UNROLL_BY(1)
    for (size_t slice = 0; slice < SLICES; slice++) {
      const Left left = {(const float *)chunk + slice * SLICE_COLUMNS, COLUMN_MULTIPLE, 1};
      const Weights sliced = slice_of(weights, slice);
      const size_t line = line_steps(sliced.right);
      UNROLL_BY(2)
      for (size_t k = 0; k < SLICE_COLUMNS; k += line) {
        prefetch_line(tile, sliced, k);
        UNROLL
        for (size_t i = 0; i < line; i++) tile_step(sums, tile, left, sliced.right, k + i);
      }
    }
    weights = moved_by(weights, SLICE_COLUMNS * weights.right.step);
  }
  tile_store(out, GROUP, sums, tile);
}

// The integer sums take all the registers, so the float ones are kept in `out`.
INLINE void gemm_quanta(float *out, bool add, Tile tile, const QuantumChunk *chunk, Weights start,
                        int columns, int parts) {
  if (!add) {
    Vec zeros[MAX_SUMS];
    tile_clear(zeros, tile);
    tile_store(out, GROUP, zeros, tile);
  }
  for (int index = 0; index < ceil_div(columns, QUANTUM_BLOCK) * parts; index++, chunk++) {
    const int first = (index >> (parts - 1)) * QUANTUM_BLOCK;  // with a branch here, gcc spills the sums
    const Weights weights = moved_by(start, (size_t)first * (start.right.step / DOT_DEPTH / SLICES));
    Ints sums[MAX_SUMS];
    UNROLL
    for (int i = 0; i < tile.rows * tile.vectors; i++)
      sums[i] = ints_all(INT8_OFFSET ? chunk->starts[i / tile.vectors] : 0);
    const size_t steps = block_columns(first, columns) / DOT_DEPTH / SLICES;
    UNROLL_BY(1)
    for (size_t slice = 0; slice < SLICES; slice++) {
      const Weights sliced = slice_of(weights, slice);
      // A narrow tile has many rows, so instructions are its limit. Unless it takes all of a slice's columns
      // in one pass of this loop, gcc can keep sums on the stack, which costs prefill a fifth.
      const size_t line = line_steps(sliced.right),
                   unrolled = tile.vectors == PANEL_VECTORS ? SLICE_COLUMNS / DOT_DEPTH : line;
      UNROLL_BY(1)
      for (size_t k = 0; k < steps; k += unrolled) {
        UNROLL
        for (size_t i = 0; i < unrolled; i++) {
          if (i % line == 0) prefetch_line(tile, sliced, k + i);
          tile_dot_step(sums, tile, (const Quantum *)chunk + slice * SLICE_COLUMNS, sliced.right, k + i);
        }
      }
    }
    __asm__ volatile("" ::: "memory");  // or gcc keeps a second copy of them on the stack
    UNROLL
    for (int i = 0; i < tile.rows * tile.vectors; i++) {
      float *sum = out + (size_t)(i / tile.vectors) * GROUP + (size_t)(i % tile.vectors) * LANES;
      vec_store(sum,
                vec_fma(vec_from_ints(sums[i]), vec_all(chunk->scales[i / tile.vectors]), vec_load(sum)));
    }
  }
}

// Of the tile whose first output is `first`. It prefetches its own panels.
INLINE Weights weights_of(const GemmJob *job, Tile tile, int first) {
  const Panel panel = panel_of(&job->pass->stage->weight, first);
  const size_t step = PANEL * (tile.type == DTYPE_I8 ? DOT_DEPTH : dtype_bytes(tile.type));
  return (Weights){{panel.data, SLICES * panel.stride, step}, PREFETCH_BYTES, tile.vectors / PANEL_VECTORS};
}

// Takes `columns` of k from `from`, where `weights` stands, and adds to the sums of the earlier ones.
INLINE void gemm_tile(float *out, Tile tile, const GemmJob *job, const void *packed, Weights weights,
                      int from, int columns) {
  if (tile.type == DTYPE_I8) {
    const int parts = quantum_parts(job->pass->fine);
    gemm_quanta(out, from > 0, tile, (const QuantumChunk *)packed + (size_t)from / QUANTUM_BLOCK * parts,
                weights, columns, parts);
  } else {
    gemm_floats(out, from > 0, tile, (const FloatChunk *)packed + from / COLUMN_MULTIPLE, weights, columns);
  }
}

// One tile of rows by a whole group, as in decode, where the weights come from memory. A core reads memory at
// full speed only from all of a group's panels at once. So a tile that is too narrow for that visits them in
// turn, a stretch of k at a time, and on each visit prefetches a share of the next stretch of them all.
INLINE void gemm_across(float *out, int rows, DType type, const GemmJob *job, const char *packed, int first) {
  if (rows * GROUP_VECTORS <= MAX_SUMS) {
    const Tile tile = {rows, GROUP_VECTORS, type};
    gemm_tile(out, tile, job, packed, weights_of(job, tile, first), 0, job->k);
    return;
  }
  const Tile tile = {rows, 2 * rows <= TILE_ROWS ? 2 * PANEL_VECTORS : PANEL_VECTORS, type};
  const int stretch = type == DTYPE_I8 ? QUANTUM_BLOCK : COLUMN_MULTIPLE;
  const size_t column_bytes = PANEL * dtype_bytes(type);
  const Weights group = weights_of(job, tile, first);
  for (int from = 0; from < job->k; from += stretch) {
    const int columns = type == DTYPE_I8 ? block_columns(from, job->k) : stretch;
    UNROLL_BY(1)
    for (size_t panel = 0; panel < GROUP_PANELS; panel += tile.vectors / PANEL_VECTORS) {
      const size_t to_panel = panel * group.right.panel_stride;
      const size_t to_share = stretch * column_bytes + panel * columns * column_bytes / GROUP_PANELS;
      Weights weights = moved_by(group, from * column_bytes + to_panel);
      weights.ahead += (ptrdiff_t)to_share - (ptrdiff_t)to_panel;
      weights.panels = GROUP_PANELS;
      gemm_tile(out + panel * PANEL, tile, job, packed, weights, from, columns);
    }
  }
}

// out [rows, GROUP]. Many rows share each panel while it is in the cache.
INLINE void gemm_group(float *out, const GemmJob *job, const char *packed, int rows, int first, DType type) {
  const Tile whole = {TILE_ROWS, PANEL_VECTORS, type};
  const size_t last = (rows - 1) / TILE_ROWS, tile_floats = (size_t)TILE_ROWS * GROUP;
  const int last_rows = tile_rows_for((rows - 1) % TILE_ROWS + 1);
  const size_t whole_tiles = last + (last_rows == TILE_ROWS);
  if (SLICES == 1 && whole_tiles == 1) {  // a sliced panel is several streams already
    gemm_across(out, TILE_ROWS, type, job, packed, first);
  } else {
    for (int at = 0; at < GROUP; at += PANEL) {
      for (size_t tile = 0; tile < whole_tiles; tile++)
        gemm_tile(out + tile * tile_floats + at, whole, job, packed + tile * job->tile_bytes,
                  weights_of(job, whole, first + at), 0, job->k);
    }
  }
  if (last_rows == TILE_ROWS) return;
  out += last * tile_floats;
  packed += last * job->tile_bytes;
  if (last_rows == 1) gemm_across(out, 1, type, job, packed, first);
  if (last_rows == 2) gemm_across(out, 2, type, job, packed, first);
  if (last_rows == 4 && TILE_ROWS > 4) gemm_across(out, 4, type, job, packed, first);
  if (last_rows == 6 && TILE_ROWS > 6) gemm_across(out, 6, type, job, packed, first);
}
