// The first pass of a GEMM: it norms the inputs and lays them out tile by tile, as integers for an INT8
// matrix.
#pragma once

#include "kernels/cpu/ops/tile.h"

// A tile's packed inputs are a list of one of these.
typedef struct {
  float values[TILE_ROWS][COLUMN_MULTIPLE];
} FloatChunk;

typedef struct {
  _Alignas(64) Quantum values[TILE_ROWS][QUANTUM_BLOCK];
  float scales[TILE_ROWS];
  int32_t starts[TILE_ROWS];  // of the integer sums: they cancel INT8_OFFSET
} QuantumChunk;

_Static_assert((int64_t)QUANTUM_BLOCK *QUANTUM_LIMIT *(127 + 2 * INT8_OFFSET) <= INT32_MAX,
               "a block's sum must fit");
_Static_assert(SLICES == 1 || (int)QUANTUM_BLOCK == COLUMN_MULTIPLE,
               "a block is what is dealt out to slices");

typedef struct {
  const Pass *pass;
  int k;  // the matrix's columns, padded
  size_t tile_bytes;
  int tile_rows, block_rows, groups;
} GemmJob;

// Where 8 bits are too few, a block of inputs takes a second chunk, for what the first one's rounding left.
INLINE int quantum_parts(bool fine) { return fine && sizeof(Quantum) == 1 ? 2 : 1; }

static size_t tile_bytes_for(int columns, bool int8, bool fine) {
  return int8 ? sizeof(QuantumChunk) * ceil_div(columns, QUANTUM_BLOCK) * quantum_parts(fine)
              : ceil_div(columns, COLUMN_MULTIPLE) * sizeof(FloatChunk);
}

static size_t packed_bytes(int rows, int columns) {
  const size_t floats = tile_bytes_for(columns, false, true), quanta = tile_bytes_for(columns, true, true);
  return size_product(ceil_div(rows, TILE_ROWS), floats > quanta ? floats : quanta);
}

// The rows of the tile that takes `count` of them. The spare ones are zeros, which cost as much as any.
static int tile_rows_for(int count) {
  return count <= 2 ? count : count <= 6 ? round_up(count, 2) : TILE_ROWS;
}

// A row on its way into a GEMM. Past `width` it is zeros.
typedef struct {
  const float *values;
  int width;
  const Norm *norm;  // or NULL
  RowMoments moments;
} GemmInput;

INLINE GemmInput input_of(const Pass *pass, int index) {
  const Stage *stage = pass->stage;
  GemmInput input = {.values = pass_row(pass, stage->input, index), .width = stage->weight.columns};
  if (stage->norm.gain) {
    input.norm = &stage->norm;
    input.moments = norm_moments(input.values, input.width, input.norm);
  }
  return input;
}

INLINE Vec input_at(const GemmInput *input, int at) {
  if (at >= input->width) return vec_all(0);
  return input->norm ? normed_at(input->values, at, input->width, input->norm, input->moments)
                     : vec_load_some(input->values + at, input->width - at, 0);
}

INLINE int block_columns(int first, int columns) {
  return (int)QUANTUM_BLOCK == COLUMN_MULTIPLE ? QUANTUM_BLOCK : min_int(QUANTUM_BLOCK, columns - first);
}

// For quanta up to `limit`. It is 0 for zeros, and NaN if a value is not finite, which thus reaches the sums.
INLINE float quantum_scale(const Vec *values, int count, float limit) {
  Ints most = {0};  // as integers, so that a NaN wins
  for (int i = 0; i < count / LANES; i++) most = ints_max(most, (Ints)vec_abs(values[i]));
  const float largest = vec_largest(vec_select(most > (Ints)vec_all(FLT_MAX), vec_all(INFINITY), (Vec)most));
  return largest == 0 ? 0 : isinf(largest) ? NAN : largest / limit + FLT_MIN;
}

// Leaves in `values` what the quanta miss.
INLINE void quantize_part(QuantumChunk *chunk, int row, Vec *values, int count) {
  const float scale = quantum_scale(values, count, QUANTUM_LIMIT), inverse = scale > 0 ? 1 / scale : 0;
  Vec total = {0};
  for (int i = 0; i < count / LANES; i++) {
    const Ints quanta = vec_round(values[i] * inverse);
    vec_store_quanta(&chunk->values[row][(size_t)i * LANES], quanta);
    if (INT8_OFFSET) total += vec_from_ints(quanta);
    values[i] = vec_fma(vec_from_ints(quanta), vec_all(-scale), values[i]);
  }
  chunk->scales[row] = scale;
  chunk->starts[row] = INT8_OFFSET && !isnan(scale) ? -INT8_OFFSET * (int32_t)vec_sum(total) : 0;
}

INLINE void quantize_row(QuantumChunk *chunk, int row, const GemmInput *input, int columns, bool fine) {
  for (int first = 0; first < columns; first += QUANTUM_BLOCK) {
    const int count = block_columns(first, columns);
    Vec values[QUANTUM_BLOCK / LANES];
    for (int i = 0; i < count / LANES; i++) values[i] = input_at(input, first + i * LANES);
    quantize_part(chunk++, row, values, count);
    if (quantum_parts(fine) == 2) quantize_part(chunk++, row, values, count);
  }
}

static void pack_tile(void *context, int tile, int worker) {
  (void)worker;
  const GemmJob *job = context;
  const Stage *stage = job->pass->stage;
  void *packed = job->pass->packed + tile * job->tile_bytes;
  const int count = min_int(TILE_ROWS, job->pass->count - tile * TILE_ROWS), columns = job->k;
  for (int row = 0; row < tile_rows_for(count); row++) {
    const GemmInput input = row < count ? input_of(job->pass, tile * TILE_ROWS + row) : (GemmInput){0};
    if (stage->weight.format.type == DTYPE_I8) {
      quantize_row(packed, row, &input, columns, job->pass->fine);
    } else {
      for (unsigned at = 0; at < (unsigned)columns; at += LANES)
        vec_store(&((FloatChunk *)packed)[at / COLUMN_MULTIPLE].values[row][at % COLUMN_MULTIPLE],
                  input_at(&input, (int)at));
    }
  }
}
