// What inputs.h and gemm_group.h do, for 4-bit weights. On every instruction set the inputs get 8 bits, with
// a scale for each group of 32. The codes multiply them as they are, and the zero point comes in afterwards:
//   x . w = scale * (x . codes - zero * sum(x))
#pragma once

#include "kernels/cpu/ops/gemm_group.h"

// A word has 8 codes: four in its bytes' lower halves, and the next four in their upper halves.
enum { WORD_CODES = 8, GROUP_WORDS = INT4_GROUP / WORD_CODES, SLICE_WORDS = GROUP_WORDS / SLICES };
enum { INT4_STEP = PANEL * sizeof(uint32_t) };
_Static_assert(INT4_GROUP / 2 * 15 * 127 <= INT16_MAX,
               "vec_dot_codes may keep half of a group's sum in 16 bits");

// A tile's packed inputs are a list of these. A `fine` group takes two, as in inputs.h.
typedef struct {
  _Alignas(64) int8_t values[TILE_ROWS][INT4_GROUP];
  float scales[TILE_ROWS];
  float per_zero[TILE_ROWS];  // what one step of a zero point adds
} Int4Inputs;

_Static_assert(2 * sizeof(Int4Inputs) <= sizeof(FloatChunk), "packed_bytes has room for them");

static size_t int4_tile_bytes(int columns, bool fine) {
  return sizeof(Int4Inputs) * int4_groups(columns) * (1 + fine);
}

// Leaves in `values` what the quanta miss.
INLINE void quantize_group(Int4Inputs *out, int row, Vec *values) {
  typedef int8_t Narrow __attribute__((vector_size(LANES)));
  const float scale = quantum_scale(values, INT4_GROUP, 127), inverse = scale > 0 ? 1 / scale : 0;
  Vec total = {0};
  for (int i = 0; i < INT4_GROUP / LANES; i++) {
    const Ints quanta = vec_round(values[i] * inverse);
    const Narrow bytes = __builtin_convertvector(quanta, Narrow);
    memcpy(&out->values[row][(size_t)i * LANES], &bytes, sizeof bytes);
    total += vec_from_ints(quanta);
    values[i] = vec_fma(vec_from_ints(quanta), vec_all(-scale), values[i]);
  }
  out->scales[row] = scale;
  out->per_zero[row] = -scale * vec_sum(total) / INT4_ZERO_STEPS;
}

static void pack_int4_tile(void *context, int tile, int worker) {
  (void)worker;
  const GemmJob *job = context;
  const int count = min_int(TILE_ROWS, job->pass->count - tile * TILE_ROWS);
  for (int row = 0; row < tile_rows_for(count); row++) {
    const GemmInput input = row < count ? input_of(job->pass, tile * TILE_ROWS + row) : (GemmInput){0};
    Int4Inputs *out = (void *)(job->pass->packed + tile * job->tile_bytes);
    for (int first = 0; first < job->k; first += INT4_GROUP) {
      Vec values[INT4_GROUP / LANES];
      for (int i = 0; i < INT4_GROUP / LANES; i++) values[i] = input_at(&input, first + i * LANES);
      for (int part = 0; part <= job->pass->fine; part++) quantize_group(out++, row, values);
    }
  }
}

// Of a vector of int4_words.
INLINE Vec int4_zeros(const uint32_t *words) { return vec_from_ints((Ints)vec_load(words) & 0xFF); }
INLINE Vec int4_scales(const uint32_t *words) { return (Vec)((Ints)vec_load(words) & ~0xFF); }

// One group of columns of a tile's panels.
typedef struct {
  Right codes;
  const uint32_t *words;
} Int4Weights;

// out += the product of that group.
INLINE void gemm_int4_columns(float *out, Tile tile, const Int4Inputs *inputs, Int4Weights weights) {
  Ints sums[MAX_SUMS];
  UNROLL
  for (int i = 0; i < tile.rows * tile.vectors; i++) sums[i] = ints_all(0);
  UNROLL_BY(1)
  for (size_t word = 0; word < GROUP_WORDS; word++) {
    Right right = weights.codes;
    right.data += word / SLICE_WORDS * (right.panel_stride / SLICES) + word % SLICE_WORDS * INT4_STEP;
    UNROLL
    for (size_t half = 0; half < 2; half++) {
      Ints codes[GROUP_VECTORS];
      UNROLL
      for (int v = 0; v < tile.vectors; v++)
        codes[v] = (Ints)((Bits)vec_load(right_at(right, 0, v, sizeof(Bits))) >> 4 * half & 0x0F0F0F0F);
      UNROLL
      for (int r = 0; r < tile.rows; r++) {
        int32_t four = 0;
        memcpy(&four, &inputs->values[r][word * WORD_CODES + half * sizeof four], sizeof four);
        UNROLL
        for (int v = 0; v < tile.vectors; v++)
          sums[r * tile.vectors + v] = vec_dot_codes(sums[r * tile.vectors + v], codes[v], ints_all(four));
      }
      __asm__ volatile("" ::: "memory");  // or gcc holds the words for their second half, and spills the sums
    }
  }
  UNROLL
  for (size_t v = 0; v < (size_t)tile.vectors; v++) {
    const Vec scales = int4_scales(weights.words + v * LANES), zeros = int4_zeros(weights.words + v * LANES);
    UNROLL
    for (int r = 0; r < tile.rows; r++) {
      float *sum = out + (size_t)r * GROUP + v * LANES;
      const Vec dot = vec_from_ints(vec_code_sums(sums[(size_t)r * tile.vectors + v]));
      vec_store(sum, vec_fma(vec_fma(dot, vec_all(inputs->scales[r]), zeros * inputs->per_zero[r]), scales,
                             vec_load(sum)));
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
  const Int4Inputs *inputs = (const void *)packed;
  Int4Weights group = {{start.data, SLICES * start.stride, INT4_STEP}, int4_words(matrix, first)};
  memset(out, 0, (size_t)rows * GROUP * sizeof *out);
  for (size_t at = 0; at < (size_t)job->k; at += INT4_GROUP) {
    prefetch_int4(group);
    for (int part = 0; part <= job->pass->fine; part++, inputs++) {
      UNROLL_BY(1)
      for (size_t row = 0; row < GROUP; row += (size_t)tile.vectors * LANES) {
        Int4Weights weights = group;
        weights.codes.data += row / PANEL * group.codes.panel_stride;
        weights.words += row;
        gemm_int4_columns(out + row, tile, inputs, weights);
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
