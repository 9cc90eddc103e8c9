// gemm_group.h's job for 4-bit weights. A code less its zero point is an INT8 weight, in eighths of its
// group's scale. So the integer tile multiplies a group of 32 columns, and its sums then join the float ones.
#pragma once

#include "kernels/cpu/ops/gemm_group.h"

typedef Quantum Quanta __attribute__((vector_size(LANES * 4)));

enum { WORD_CODES = 8, WORD_STEPS = WORD_CODES / DOT_DEPTH, GROUP_WORDS = INT4_GROUP / WORD_CODES };
enum { SLICE_WORDS = GROUP_WORDS / SLICES, INT4_STEP = PANEL * sizeof(uint32_t) };

// A byte in the lowest bits of each lane, in each of that lane's quanta.
INLINE Bits in_each_quantum(Bits bytes) {
  bytes |= bytes << 16;
  return DOT_DEPTH == 4 ? bytes | bytes << 8 : bytes;
}

// Of a vector of int4_words.
INLINE Quanta int4_zeros(Bits words) { return (Quanta)in_each_quantum(words & 0xFF) ^ (Quantum)-INT8_OFFSET; }
INLINE Vec int4_scales(Bits words) { return (Vec)(words & 0xFFFFFF00) * (1.0F / INT4_ZERO_STEPS); }

// Step `step` of a vector of words of codes, as vec_dot takes it.
INLINE Ints int4_weights(Bits codes, int step, Quanta zeros) {
  typedef uint8_t Wrapping __attribute__((vector_size(LANES * 4)));
  _Static_assert(INT4_ZERO_STEPS == 1 << 3, "codes move three bits up");
  const Bits eighths =
      (step ? codes >> (4 * step - 3) : codes << 3) & (DOT_DEPTH == 4 ? 0x78787878 : 0x00780078);
  return DOT_DEPTH == 4 ? (Ints)((Wrapping)eighths - (Wrapping)zeros) : (Ints)((Quanta)eighths - zeros);
}

// One group of columns of a tile's panels.
typedef struct {
  Right codes;
  const uint32_t *words;
} Int4Weights;

// out += the product of that group, whose inputs start at `column` of the chunk.
INLINE void gemm_int4_columns(float *out, Tile tile, const QuantumChunk *chunk, size_t column,
                              Int4Weights weights) {
  Ints sums[MAX_SUMS];
  Quanta zeros[GROUP_VECTORS];
  UNROLL
  for (int v = 0; v < tile.vectors; v++)
    zeros[v] = int4_zeros((Bits)vec_load(weights.words + (size_t)v * LANES));
  UNROLL
  for (int i = 0; i < tile.rows * tile.vectors; i++)
    sums[i] = ints_all(INT8_OFFSET ? chunk->starts[i / tile.vectors] : 0);
  UNROLL_BY(1)
  for (size_t word = 0; word < GROUP_WORDS; word++) {
    Right codes = weights.codes;
    codes.data += word / SLICE_WORDS * (codes.panel_stride / SLICES) + word % SLICE_WORDS * INT4_STEP;
    UNROLL
    for (int step = 0; step < WORD_STEPS; step++) {
      Ints unpacked[GROUP_VECTORS];
      UNROLL
      for (int v = 0; v < tile.vectors; v++)
        unpacked[v] = int4_weights((Bits)vec_load(right_at(codes, 0, v, sizeof(Bits))), step, zeros[v]);
      UNROLL
      for (int r = 0; r < tile.rows; r++) {
        int32_t quanta = 0;
        memcpy(&quanta, &chunk->values[r][column + word * WORD_CODES + (size_t)step * DOT_DEPTH],
               sizeof quanta);
        UNROLL
        for (int v = 0; v < tile.vectors; v++)
          sums[r * tile.vectors + v] = vec_dot(sums[r * tile.vectors + v], unpacked[v], ints_all(quanta));
      }
    }
  }
  __asm__ volatile("" ::: "memory");  // as in gemm_quanta
  UNROLL
  for (int v = 0; v < tile.vectors; v++) {
    const Vec scales = int4_scales((Bits)vec_load(weights.words + (size_t)v * LANES));
    UNROLL
    for (int r = 0; r < tile.rows; r++) {
      float *sum = out + (size_t)r * GROUP + (size_t)v * LANES;
      vec_store(sum,
                vec_fma(vec_from_ints(sums[r * tile.vectors + v]), scales * chunk->scales[r], vec_load(sum)));
    }
  }
}

INLINE void prefetch_int4(Int4Weights weights) {
  UNROLL
  for (size_t stream = 0; stream < (size_t)GROUP_PANELS * SLICES; stream++) {
    UNROLL
    for (size_t at = 0; at < (size_t)SLICE_WORDS * INT4_STEP; at += 64)
      __builtin_prefetch(weights.codes.data + stream * (weights.codes.panel_stride / SLICES) + at +
                         PREFETCH_BYTES);
  }
  UNROLL
  for (size_t at = 0; at < GROUP * sizeof *weights.words; at += 64)
    __builtin_prefetch((const char *)weights.words + at + (size_t)2 * PREFETCH_BYTES);
}

// One tile of rows by a whole group of the matrix. It visits every panel for each 32 columns, so that all of
// their streams run at once.
INLINE void gemm_int4_rows(float *out, int rows, const GemmJob *job, const char *packed, int first) {
  const Matrix *matrix = &job->pass->stage->weight;
  const Panel start = panel_of(matrix, first);
  const Tile tile = {rows, 3 * rows <= TILE_ROWS ? 2 * PANEL_VECTORS : PANEL_VECTORS, DTYPE_I4};
  const int parts = quantum_parts(job->pass->fine);
  Int4Weights group = {{start.data, SLICES * start.stride, INT4_STEP}, int4_words(matrix, first)};
  memset(out, 0, (size_t)rows * GROUP * sizeof *out);
  for (size_t at = 0; at < (size_t)job->k; at += INT4_GROUP) {
    prefetch_int4(group);
    for (int part = 0; part < parts; part++) {
      const QuantumChunk *chunk = (const QuantumChunk *)packed + at / QUANTUM_BLOCK * parts + part;
      UNROLL_BY(1)
      for (size_t row = 0; row < GROUP; row += (size_t)tile.vectors * LANES) {
        Int4Weights weights = group;
        weights.codes.data += row / PANEL * group.codes.panel_stride;
        weights.words += row;
        gemm_int4_columns(out + row, tile, chunk, at % QUANTUM_BLOCK, weights);
      }
    }
    group.codes.data += (size_t)SLICE_WORDS * INT4_STEP;
    group.words += GROUP;
  }
}

// out [rows, GROUP].
static void gemm_group_int4(float *out, const GemmJob *job, const char *packed, int rows, int first) {
  for (; rows > 0; rows -= TILE_ROWS, packed += job->tile_bytes, out += (size_t)TILE_ROWS * GROUP) {
    const int tile_rows = tile_rows_for(min_int(rows, TILE_ROWS));
    if (tile_rows == TILE_ROWS) gemm_int4_rows(out, TILE_ROWS, job, packed, first);
    if (tile_rows == 1) gemm_int4_rows(out, 1, job, packed, first);
    if (tile_rows == 2) gemm_int4_rows(out, 2, job, packed, first);
    if (tile_rows == 4 && TILE_ROWS > 4) gemm_int4_rows(out, 4, job, packed, first);
    if (tile_rows == 6 && TILE_ROWS > 6) gemm_int4_rows(out, 6, job, packed, first);
  }
}
