// STAGE_LINEAR and STAGE_MATMUL. A first pass norms the inputs and lays them out tile by tile, as integers
// for an INT8 matrix. In the second, each task multiplies a block of rows by a group of the matrix, and
// finishes the products while they are in the first-level cache.
#pragma once

#include "kernels/cpu/ops/tile.h"

enum {
  BLOCK_BYTES = 300 << 10,  // of packed inputs in a task: they stay in the second-level cache, beside a panel
  MAX_BLOCK_ROWS = 96,
  HALF_ROWS = TILE_ROWS / 2,
};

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

typedef struct {
  const Pass *pass;
  int columns;  // padded
  size_t tile_bytes;
  int block_rows, groups;
} Linear;

static size_t tile_bytes_for(int columns, bool int8) {
  return int8 ? ceil_div(columns, QUANTUM_BLOCK) * sizeof(QuantumChunk)
              : ceil_div(columns, COLUMN_MULTIPLE) * sizeof(FloatChunk);
}

static size_t packed_bytes(int rows, int columns) {
  const size_t floats = tile_bytes_for(columns, false), quanta = tile_bytes_for(columns, true);
  return size_product(ceil_div(rows, TILE_ROWS), floats > quanta ? floats : quanta);
}

// The rows of the tile that takes `count` of them.
static int tile_rows_for(int count) { return count == 1 ? 1 : count <= HALF_ROWS ? HALF_ROWS : TILE_ROWS; }

// A row on its way into a product. Past `width` it is zeros.
typedef struct {
  const float *values;
  int width;
  const Norm *norm;  // or NULL
  Moments moments;
} Input;

INLINE Input input_of(const Pass *pass, int index) {
  const Stage *stage = pass->stage;
  Input input = {.values = pass_row(pass, stage->input, index), .width = stage->weight.columns};
  if (stage->norm.gain) {
    input.norm = &stage->norm;
    input.moments = row_moments(input.values, input.width, stage->norm.epsilon);
  }
  return input;
}

INLINE Vec input_at(const Input *input, int at) {
  if (at >= input->width) return vec_all(0);
  return input->norm ? normed_at(input->values, at, input->width, input->norm, input->moments)
                     : vec_load_some(input->values + at, input->width - at, 0);
}

INLINE void quantize_block(QuantumChunk *chunk, int row, const Input *input, int first, int count) {
  Vec values[QUANTUM_BLOCK / LANES], total = {0};
  Ints most = {0};  // as integers, so that a NaN wins, and reaches the products through the scale
  for (int i = 0; i < count / LANES; i++) {
    values[i] = input_at(input, first + i * LANES);
    most = ints_max(most, (Ints)vec_abs(values[i]));
  }
  const float largest = vec_largest(vec_select(most > (Ints)vec_all(FLT_MAX), vec_all(INFINITY), (Vec)most));
  const float scale = largest / QUANTUM_LIMIT + FLT_MIN, inverse = 1 / scale;
  for (int i = 0; i < count / LANES; i++) {
    const Ints quanta = vec_round(values[i] * inverse);
    vec_store_quanta(&chunk->values[row][(size_t)i * LANES], quanta);
    if (INT8_OFFSET) total += vec_from_ints(quanta);
  }
  chunk->scales[row] = largest == 0 ? 0 : isinf(largest) ? NAN : scale;
  chunk->starts[row] = INT8_OFFSET && !isinf(largest) ? -INT8_OFFSET * (int32_t)vec_sum(total) : 0;
}

static void pack_tile(void *context, int tile, int worker) {
  (void)worker;
  const Linear *job = context;
  const Stage *stage = job->pass->stage;
  void *packed = job->pass->packed + tile * job->tile_bytes;
  const int count = min_int(TILE_ROWS, job->pass->count - tile * TILE_ROWS), columns = job->columns;
  for (int row = 0; row < tile_rows_for(count); row++) {
    const Input input = row < count ? input_of(job->pass, tile * TILE_ROWS + row) : (Input){0};
    if (stage->weight.type == DTYPE_I8) {
      for (int at = 0; at < columns; at += QUANTUM_BLOCK)
        quantize_block((QuantumChunk *)packed + at / QUANTUM_BLOCK, row, &input, at,
                       min_int(QUANTUM_BLOCK, columns - at));
    } else {
      for (unsigned at = 0; at < (unsigned)columns; at += LANES)
        vec_store(&((FloatChunk *)packed)[at / COLUMN_MULTIPLE].values[row][at % COLUMN_MULTIPLE],
                  input_at(&input, (int)at));
    }
  }
}

// Steps that use up a cache line of each panel, and that line's prefetch.
INLINE size_t line_steps(Right right) { return right.step < 64 ? 64 / right.step : 1; }

INLINE void prefetch_line(Tile tile, Right right, size_t k) {
  UNROLL
  for (int v = 0; v < tile.vectors; v += PANEL_VECTORS) {
    __builtin_prefetch(right_at(right, k, v, 0) + PREFETCH_BYTES);
    if (right.step > 64) __builtin_prefetch(right_at(right, k, v, 0) + PREFETCH_BYTES + 64);
  }
}

INLINE void multiply_floats(float *out, Tile tile, const FloatChunk *chunk, Right right, int columns) {
  Vec sums[MAX_SUMS];
  tile_clear(sums, tile);
  for (int first = 0; first < columns; first += COLUMN_MULTIPLE, chunk++) {
    const Left left = {(const float *)chunk, COLUMN_MULTIPLE, 1};
    UNROLL_BY(2)
    for (size_t k = 0; k < COLUMN_MULTIPLE; k += line_steps(right)) {
      prefetch_line(tile, right, k);
      UNROLL
      for (size_t i = 0; i < line_steps(right); i++) tile_step(sums, tile, left, right, k + i);
    }
    right.data += COLUMN_MULTIPLE * right.step;
  }
  tile_store(out, GROUP, sums, tile);
}

// The integer sums take all the registers, so the float ones are kept in `out`.
INLINE void multiply_quanta(float *out, Tile tile, const QuantumChunk *chunk, Right right, int columns) {
  for (int r = 0; r < tile.rows; r++) memset(out + (size_t)r * GROUP, 0, tile.vectors * sizeof(Vec));
  for (int first = 0; first < columns; first += QUANTUM_BLOCK, chunk++) {
    Ints sums[MAX_SUMS];
    UNROLL
    for (int i = 0; i < tile.rows * tile.vectors; i++)
      sums[i] = ints_all(INT8_OFFSET ? chunk->starts[i / tile.vectors] : 0);
    const size_t steps =
        ((int)QUANTUM_BLOCK == COLUMN_MULTIPLE ? QUANTUM_BLOCK : min_int(QUANTUM_BLOCK, columns - first)) /
        DOT_DEPTH;
    UNROLL_BY(1)
    for (size_t k = 0; k < steps; k += line_steps(right)) {
      prefetch_line(tile, right, k);
      UNROLL
      for (size_t i = 0; i < line_steps(right); i++)
        tile_dot_step(sums, tile, (const Quantum *)chunk, right, k + i);
    }
    right.data += steps * right.step;
    __asm__ volatile("" ::: "memory");  // or gcc keeps a second copy of them on the stack
    UNROLL
    for (int i = 0; i < tile.rows * tile.vectors; i++) {
      float *sum = out + (size_t)(i / tile.vectors) * GROUP + (size_t)(i % tile.vectors) * LANES;
      vec_store(sum,
                vec_fma(vec_from_ints(sums[i]), vec_all(chunk->scales[i / tile.vectors]), vec_load(sum)));
    }
  }
}

INLINE void multiply_tile(float *out, Tile tile, const void *packed, const char *panels, int columns) {
  const size_t column_bytes = PANEL * dtype_bytes(tile.type);
  if (tile.type == DTYPE_I8) {
    multiply_quanta(out, tile, packed, (Right){panels, columns * column_bytes, column_bytes * DOT_DEPTH},
                    columns);
  } else {
    multiply_floats(out, tile, packed, (Right){panels, columns * column_bytes, column_bytes}, columns);
  }
}

// out [rows, GROUP]. Fewer rows take more panels at once, which keeps enough sums and streams of memory
// going.
INLINE void multiply_group_as(float *out, const Linear *job, const char *packed, int rows, const char *group,
                              DType type) {
  const size_t row_bytes = job->columns * dtype_bytes(type);
  const int last = (rows - 1) / TILE_ROWS, last_rows = tile_rows_for(rows - last * TILE_ROWS);
  for (int first = 0; first < GROUP; first += PANEL) {
    for (size_t tile = 0; tile < (size_t)last + (last_rows == TILE_ROWS); tile++) {
      multiply_tile(out + tile * TILE_ROWS * GROUP + first, (Tile){TILE_ROWS, PANEL_VECTORS, type},
                    packed + tile * job->tile_bytes, group + first * row_bytes, job->columns);
    }
  }
  out += (size_t)last * TILE_ROWS * GROUP;
  packed += last * job->tile_bytes;
  for (int first = 0; last_rows == HALF_ROWS && first < GROUP; first += 2 * PANEL)
    multiply_tile(out + first, (Tile){HALF_ROWS, 2 * PANEL_VECTORS, type}, packed, group + first * row_bytes,
                  job->columns);
  if (last_rows == 1) multiply_tile(out, (Tile){1, GROUP_VECTORS, type}, packed, group, job->columns);
}

static void finish_row(const Pass *pass, int index, int first, float *products) {
  const Stage *stage = pass->stage;
  const int count = min_int(GROUP, stage->weight.rows - first);
  for (int i = 0; stage->weight.scales && i < GROUP; i += LANES)
    vec_store(products + i, vec_load(products + i) * vec_load(stage->weight.scales + first + i));
  if (stage->bias) add_row(products, stage->bias + first, count);
  switch (stage->output) {
    case BUFFER_QUERY: append_row(pass, index, first, products, count); break;
    case BUFFER_RESIDUAL: add_row(pass_row(pass, BUFFER_RESIDUAL, index) + first, products, count); break;
    default: activate_row(pass_row(pass, stage->output, index) + first, products, count, stage->activation);
  }
}

static void multiply_block(void *context, int task, int worker) {
  (void)worker;
  const Linear *job = context;
  const Matrix *weight = &job->pass->stage->weight;
  const int first_row = task / job->groups * job->block_rows,
            rows = min_int(job->block_rows, job->pass->count - first_row);
  const char *packed = job->pass->packed + first_row / TILE_ROWS * job->tile_bytes;
  const char *group =
      (const char *)weight->data + task % job->groups * group_bytes(weight->type, weight->columns);
  _Alignas(64) float products[MAX_BLOCK_ROWS * GROUP];
  switch (weight->type) {
    case DTYPE_F32: multiply_group_as(products, job, packed, rows, group, DTYPE_F32); break;
    case DTYPE_F16: multiply_group_as(products, job, packed, rows, group, DTYPE_F16); break;
    case DTYPE_BF16: multiply_group_as(products, job, packed, rows, group, DTYPE_BF16); break;
    default: multiply_group_as(products, job, packed, rows, group, DTYPE_I8);
  }
  for (int i = 0; i < rows; i++)
    finish_row(job->pass, first_row + i, task % job->groups * GROUP, products + (size_t)i * GROUP);
}

static void run_linear(const Pass *pass) {
  const Matrix *weight = &pass->stage->weight;
  Linear job = {.pass = pass,
                .columns = round_up(weight->columns, COLUMN_MULTIPLE),
                .tile_bytes = tile_bytes_for(weight->columns, weight->type == DTYPE_I8),
                .groups = ceil_div(weight->rows, GROUP)};
  const int tiles = ceil_div(pass->count, TILE_ROWS);
  const int most = max_int(2, min_int((int)(BLOCK_BYTES / job.tile_bytes), MAX_BLOCK_ROWS / TILE_ROWS));
  job.block_rows = ceil_div(tiles, ceil_div(tiles, most)) * TILE_ROWS;
  pool_run(pass->pool, tiles, pack_tile, &job);
  pool_run(pass->pool, ceil_div(pass->count, job.block_rows) * job.groups, multiply_block, &job);
}
