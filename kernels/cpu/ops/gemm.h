// STAGE_LINEAR and STAGE_MATMUL: the GEMM of inputs [m, k] and a matrix [n, k]. Once the inputs are packed,
// each task multiplies a block of the m rows by a group of the n, and runs the epilogue while the sums are in
// the first-level cache.
#pragma once

#include "kernels/cpu/ops/inputs.h"

enum {
  BLOCK_BYTES = 300 << 10,  // of packed inputs in a task: they stay in the second-level cache, beside a panel
  MAX_BLOCK_ROWS = 96,
};

// Steps that use up a cache line of each panel, and that line's prefetch.
INLINE size_t line_steps(Right right) { return right.step < 64 ? 64 / right.step : 1; }

INLINE void prefetch_line(Tile tile, Right right, size_t k) {
  UNROLL
  for (int v = 0; v < tile.vectors; v += PANEL_VECTORS) {
    __builtin_prefetch(right_at(right, k, v, 0) + PREFETCH_BYTES);
    if (right.step > 64) __builtin_prefetch(right_at(right, k, v, 0) + PREFETCH_BYTES + 64);
  }
}

INLINE Right slice_of(Right right, size_t slice) {
  right.data += slice * (right.panel_stride / SLICES);
  return right;
}

INLINE void gemm_floats(float *out, Tile tile, const FloatChunk *chunk, Right right, int columns) {
  Vec sums[MAX_SUMS];
  tile_clear(sums, tile);
  for (int first = 0; first < columns; first += COLUMN_MULTIPLE, chunk++) {
    UNROLL_BY(1)
    for (size_t slice = 0; slice < SLICES; slice++) {
      const Left left = {(const float *)chunk + slice * SLICE_COLUMNS, COLUMN_MULTIPLE, 1};
      const Right sliced = slice_of(right, slice);
      UNROLL_BY(2)
      for (size_t k = 0; k < SLICE_COLUMNS; k += line_steps(sliced)) {
        prefetch_line(tile, sliced, k);
        UNROLL
        for (size_t i = 0; i < line_steps(sliced); i++) tile_step(sums, tile, left, sliced, k + i);
      }
    }
    right.data += SLICE_COLUMNS * right.step;
  }
  tile_store(out, GROUP, sums, tile);
}

// The integer sums take all the registers, so the float ones are kept in `out`.
INLINE void gemm_quanta(float *out, Tile tile, const QuantumChunk *chunk, Right right, int columns,
                        int parts) {
  for (int r = 0; r < tile.rows; r++) memset(out + (size_t)r * GROUP, 0, tile.vectors * sizeof(Vec));
  const char *start = right.data;
  for (int index = 0; index < ceil_div(columns, QUANTUM_BLOCK) * parts; index++, chunk++) {
    const int first = (index >> (parts - 1)) * QUANTUM_BLOCK;  // with a branch here, gcc spills the sums
    right.data = start + (size_t)first * (right.step / DOT_DEPTH / SLICES);
    Ints sums[MAX_SUMS];
    UNROLL
    for (int i = 0; i < tile.rows * tile.vectors; i++)
      sums[i] = ints_all(INT8_OFFSET ? chunk->starts[i / tile.vectors] : 0);
    const size_t steps = block_columns(first, columns) / DOT_DEPTH / SLICES;
    UNROLL_BY(1)
    for (size_t slice = 0; slice < SLICES; slice++) {
      const Right sliced = slice_of(right, slice);
      UNROLL_BY(1)
      for (size_t k = 0; k < steps; k += line_steps(sliced)) {
        prefetch_line(tile, sliced, k);
        UNROLL
        for (size_t i = 0; i < line_steps(sliced); i++)
          tile_dot_step(sums, tile, (const Quantum *)chunk + slice * SLICE_COLUMNS, sliced, k + i);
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

INLINE void gemm_tile(float *out, Tile tile, const GemmJob *job, const void *packed, int first) {
  const Panel panel = panel_of(&job->pass->stage->weight, first);
  const Right right = {panel.data, SLICES * panel.stride,
                       PANEL * (tile.type == DTYPE_I8 ? DOT_DEPTH : dtype_bytes(tile.type))};
  if (tile.type == DTYPE_I8) {
    gemm_quanta(out + first % GROUP, tile, packed, right, job->k, quantum_parts(job->pass->fine));
  } else {
    gemm_floats(out + first % GROUP, tile, packed, right, job->k);
  }
}

// out [rows, GROUP]. Fewer rows take more panels at once, which keeps enough sums and streams of memory
// going.
INLINE void gemm_group(float *out, const GemmJob *job, const char *packed, int rows, int first, DType type) {
  const size_t last = (rows - 1) / TILE_ROWS;
  const int last_rows = tile_rows_for((rows - 1) % TILE_ROWS + 1);
  for (int at = first; at < first + GROUP; at += PANEL) {
    for (size_t tile = 0; tile < last + (last_rows == TILE_ROWS); tile++)
      gemm_tile(out + tile * TILE_ROWS * GROUP, (Tile){TILE_ROWS, PANEL_VECTORS, type}, job,
                packed + tile * job->tile_bytes, at);
  }
  out += last * TILE_ROWS * GROUP;
  packed += last * job->tile_bytes;
  for (int at = first; last_rows == HALF_ROWS && at < first + GROUP; at += 2 * PANEL)
    gemm_tile(out, (Tile){HALF_ROWS, 2 * PANEL_VECTORS, type}, job, packed, at);
  if (last_rows == 1) gemm_tile(out, (Tile){1, GROUP_VECTORS, type}, job, packed, first);
}

static void rotate_and_append(const Pass *pass, int index, int first, float *sums, int count) {
  if (pass->stage->rotary.frequencies) rotate_row(pass, index, first, sums, count);
  append_row(pass, index, first, sums, count);
}

// A head may span groups, so one that is normed waits in BUFFER_GEMM for this third pass.
static void epilogue_heads(void *context, int index, int worker) {
  (void)worker;
  const Pass *pass = context;
  float *sums = pass_row(pass, BUFFER_GEMM, index);
  norm_heads(sums, &pass->shape, &pass->stage->rotary);
  rotate_and_append(pass, index, 0, sums, pass->stage->weight.rows);
}

static void epilogue_row(const Pass *pass, int index, int first, float *sums) {
  const Stage *stage = pass->stage;
  const int count = min_int(GROUP, stage->weight.rows - first);
  for (int i = 0; stage->weight.scales && i < GROUP; i += LANES)
    vec_store(sums + i, vec_load(sums + i) * vec_load(stage->weight.scales + first + i));
  if (stage->bias) add_row(sums, stage->bias + first, count);
  const size_t bytes = count * sizeof *sums;
  switch (stage->epilogue) {
    case EPILOGUE_STORE: memcpy(pass_row(pass, stage->output, index) + first, sums, bytes); break;
    case EPILOGUE_HEAD_NORM: memcpy(pass_row(pass, BUFFER_GEMM, index) + first, sums, bytes); break;
    case EPILOGUE_ADD: add_row(pass_row(pass, BUFFER_RESIDUAL, index) + first, sums, count); break;
    case EPILOGUE_ACTIVATE:
    case EPILOGUE_GATE: activate_sums(pass_row(pass, BUFFER_HIDDEN, index), stage, first, sums, count); break;
    case EPILOGUE_APPEND:
    case EPILOGUE_ROTATE: rotate_and_append(pass, index, first, sums, count); break;
  }
}

// One task's share.
typedef struct {
  int first_row, rows;
  int first;  // of the matrix's rows
  const char *packed;
} GemmBlock;

// Also asks for what epilogue_row will need, which in decode it would otherwise wait for.
INLINE GemmBlock start_block(const GemmJob *job, int task) {
  const Stage *stage = job->pass->stage;
  const int first_row = task / job->groups * job->block_rows, first = task % job->groups * GROUP;
  for (int i = first; i < first + GROUP; i += 16) {
    if (stage->bias) __builtin_prefetch(stage->bias + i);
    if (stage->weight.scales) __builtin_prefetch(stage->weight.scales + i);
  }
  return (GemmBlock){first_row, min_int(job->block_rows, job->pass->count - first_row), first,
                     job->pass->packed + first_row / job->tile_rows * job->tile_bytes};
}

static void epilogue_block(const Pass *pass, GemmBlock block, float *sums) {
  for (int i = 0; i < block.rows; i++)
    epilogue_row(pass, block.first_row + i, block.first, sums + (size_t)i * GROUP);
}

static void gemm_block(void *context, int task, int worker) {
  (void)worker;
  const GemmJob *job = context;
  const GemmBlock block = start_block(job, task);
  _Alignas(64) float sums[MAX_BLOCK_ROWS * GROUP];
  switch (job->pass->stage->weight.format.type) {
    case DTYPE_F32: gemm_group(sums, job, block.packed, block.rows, block.first, DTYPE_F32); break;
    case DTYPE_F16: gemm_group(sums, job, block.packed, block.rows, block.first, DTYPE_F16); break;
    case DTYPE_BF16: gemm_group(sums, job, block.packed, block.rows, block.first, DTYPE_BF16); break;
    default: gemm_group(sums, job, block.packed, block.rows, block.first, DTYPE_I8);
  }
  epilogue_block(job->pass, block, sums);
}

static void expect_weight(Pool *pool, const Matrix *weight) {
  pool_expect(pool, (PoolReads){.start = weight->data,
                                .bytes = slice_bytes(weight, PANEL, SLICES),
                                .stride = stream_bytes(weight, PANEL, SLICES),
                                .streams = GROUP / PANEL * SLICES,
                                .tasks = ceil_div(weight->rows, GROUP)});
}

// Divides the rows into equal blocks of at most `most_tiles`, or two, and runs the passes. Returns how many.
static int run_blocks(const Pass *pass, int tile_rows, size_t tile_bytes, int most_tiles, PoolTask *pack,
                      PoolTask *gemm) {
  const int tiles = ceil_div(pass->count, tile_rows),
            block_tiles = ceil_div(tiles, ceil_div(tiles, max_int(most_tiles, 2)));
  GemmJob job = {.pass = pass,
                 .k = round_up(pass->stage->weight.columns, COLUMN_MULTIPLE),
                 .tile_bytes = tile_bytes,
                 .tile_rows = tile_rows,
                 .block_rows = block_tiles * tile_rows,
                 .groups = ceil_div(pass->stage->weight.rows, GROUP)};
  pool_run(pass->pool, tiles, pack, &job);
  if (tiles == 1 && pass->next_weight) expect_weight(pass->pool, pass->next_weight);
  pool_run(pass->pool, ceil_div(tiles, block_tiles) * job.groups, gemm, &job);
  if (pass->stage->epilogue != EPILOGUE_HEAD_NORM) return 2;
  pool_run(pass->pool, pass->count, epilogue_heads, (void *)pass);
  return 3;
}

static int run_gemm(const Pass *pass) {
  const size_t bytes =
      tile_bytes_for(pass->stage->weight.columns, pass->stage->weight.format.type == DTYPE_I8, pass->fine);
  return run_blocks(pass, TILE_ROWS, bytes, min_int((int)(BLOCK_BYTES / bytes), MAX_BLOCK_ROWS / TILE_ROWS),
                    pack_tile, gemm_block);
}
