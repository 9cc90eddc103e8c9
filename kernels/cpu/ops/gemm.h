// STAGE_LINEAR and STAGE_MATMUL: the GEMM of inputs [m, k] and a matrix [n, k]. Once the inputs are packed,
// each task multiplies a block of the m rows by a group of the n, and runs the epilogue while the sums are in
// the first-level cache.
#pragma once

#include "kernels/cpu/ops/gemm_group.h"
#include "kernels/cpu/ops/gemm_int4.h"

enum {
  BLOCK_BYTES = 300 << 10,  // of packed inputs in a task: they stay in the second-level cache, beside a panel
  MAX_BLOCK_ROWS = 96,
};

static void rotate_and_append(const Pass *pass, int index, int first, float *sums, int count) {
  if (pass->stage->rotary.frequencies) rotate_row(pass, index, first, sums, count);
  append_row(pass, index, first, sums, count);
}

// The third pass, of a stage that needs whole heads.
static void epilogue_heads(void *context, int index, int worker) {
  (void)worker;
  const Pass *pass = context;
  float *sums = pass_row(pass, BUFFER_GEMM, index);
  const Stage *stage = pass->stage;
  if (stage->rotary.query_gain) norm_heads(sums, &pass->shape, &stage->rotary);
  if (stage->rotary.frequencies) rotate_row(pass, index, 0, sums, stage->weight.rows);
  append_heads(pass, index, sums);
}

static void epilogue_row(const Pass *pass, int index, int first, float *sums) {
  const Stage *stage = pass->stage;
  const int count = min_int(GROUP, stage->weight.rows - first);
  for (int i = 0; stage->weight.scales && i < GROUP; i += LANES)
    vec_store(sums + i, vec_load(sums + i) * vec_load(stage->weight.scales + first + i));
  if (stage->bias) add_row(sums, stage->bias + first, count);
  const size_t bytes = count * sizeof *sums;
  switch (stage_needs_whole_heads(stage, pass->cache.type) ? EPILOGUE_HEAD_NORM : stage->epilogue) {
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
    case DTYPE_I8: gemm_group(sums, job, block.packed, block.rows, block.first, DTYPE_I8); break;
    case DTYPE_I4: gemm_group_int4(sums, job, block.packed, block.rows, block.first); break;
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
  if (!stage_needs_whole_heads(pass->stage, pass->cache.type)) return 2;
  pool_run(pass->pool, pass->count, epilogue_heads, (void *)pass);
  return 3;
}

static int run_gemm(const Pass *pass) {
  const Matrix *weight = &pass->stage->weight;
  const bool int4 = weight->format.type == DTYPE_I4;
  const size_t bytes = int4 ? int4_tile_bytes(weight->columns, pass->fine)
                            : tile_bytes_for(weight->columns, weight->format.type == DTYPE_I8, pass->fine);
  return run_blocks(pass, TILE_ROWS, bytes, min_int((int)(BLOCK_BYTES / bytes), MAX_BLOCK_ROWS / TILE_ROWS),
                    int4 ? pack_int4_tile : pack_tile, gemm_block);
}
