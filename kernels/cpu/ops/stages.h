// Every stage for one instruction set.
#pragma once

#include "kernels/cpu/ops/attention.h"
#include "kernels/cpu/ops/gemm.h"
#include "kernels/cpu/ops/sample.h"

enum { ROWS_PER_TASK = 8 };

static void run_row(const Pass *pass, int index) {
  const Stage *stage = pass->stage;
  const float *in = pass_row(pass, stage->input, index);
  float *out = pass_row(pass, stage->output, index);
  switch (stage->kind) {
    case STAGE_EMBED: embed_row(pass, index); break;
    case STAGE_NORM: norm_row(out, in, pass->shape.width, &stage->norm); break;
    case STAGE_NORM_ADD: add_normed_row(out, in, pass->shape.width, &stage->norm); break;
    case STAGE_BIAS: add_row(out, stage->bias, stage->weight.rows); break;
    case STAGE_ACTIVATION: activate_sums(out, stage, 0, in, stage->weight.rows); break;
    case STAGE_ADD: add_row(out, in, stage->weight.rows); break;
    case STAGE_HEAD_NORM: norm_heads(out, &pass->shape, &stage->rotary); break;
    case STAGE_ROTATE: rotate_row(pass, index, 0, out, stage->weight.rows); break;
    case STAGE_APPEND: append_heads(pass, index, pass_row(pass, BUFFER_GEMM, index)); break;
    default: softmax_row(pass, index);
  }
}

static void run_rows(void *context, int task, int worker) {
  (void)worker;
  const Pass *pass = context;
  for (int i = task * ROWS_PER_TASK; i < min_int((task + 1) * ROWS_PER_TASK, pass->count); i++)
    run_row(pass, i);
}

// Wide registers left in use make the caller's SSE code many times slower on Intel CPUs. The compiler should
// clear them, but gcc misses paths that call a function with vectors.
static int end_stage(int passes) {
#if defined(__AVX__)
  __asm__ volatile("vzeroupper" ::: "memory");
#endif
  return passes;
}

static int run_stage(const Pass *pass) {
  switch (pass->stage->kind) {
    case STAGE_LINEAR:
    case STAGE_MATMUL: return end_stage(run_gemm(pass));
    case STAGE_ATTENTION:
    case STAGE_SCORES:
    case STAGE_WEIGHTED_SUM: return end_stage(run_attention(pass));
    case STAGE_SAMPLE: pool_run(pass->pool, pass->count, sample_output, (void *)pass); break;
    default: pool_run(pass->pool, ceil_div(pass->count, ROWS_PER_TASK), run_rows, (void *)pass);
  }
  return end_stage(1);
}

static float sum_streams(const float *values, size_t count, int streams) {
  const size_t length = count / streams;
  Vec sums[4] = {0};
  for (size_t line = 0; line < length; line += 16) {
    for (size_t first = line; first < count; first += 4 * length) {
      UNROLL
      for (size_t stream = 0; stream < 4; stream++) {
        const float *at = values + first + stream * length;
        __builtin_prefetch((const char *)at + (size_t)PREFETCH_BYTES * SLICES * GROUP / PANEL / streams);
        UNROLL
        for (int i = 0; i < 16; i += LANES) sums[stream] += vec_load(at + i);
      }
    }
  }
  return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static const char *gemm_name(DType type, int rows, bool fine) {
  (void)rows;
  if (type < DTYPE_I8) return "tiled product, f32 activations";
  if (type == DTYPE_I8 && sizeof(Quantum) == 2) return "integer product, int16 activations";
  return fine ? "integer product, activations in two int8 parts" : "integer product, int8 activations";
}

// The part of CpuKernels that follows from the vectors.
#define VECTOR_KERNELS                                                                  \
  .panel = PANEL, .slices = SLICES, .dot_depth = DOT_DEPTH, .int8_offset = INT8_OFFSET, \
  .tile_rows = TILE_ROWS, .sum = sum_streams
