#include "kernels/cuda/tuning/tuning.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"

enum { MAX_FIELD = 65536 };

static const struct {
  const char *name;
  size_t offset;
} fields[] = {{":rows=", offsetof(LaunchShape, rows)},
              {":columns=", offsetof(LaunchShape, columns)},
              {":threads=", offsetof(LaunchShape, threads)},
              {":chunks=", offsetof(LaunchShape, chunks)},
              {":splits=", offsetof(LaunchShape, splits)}};

const char *tuned_op_name(TunedOp op) {
  static const char *const names[TUNED_OPS] = {"qkv",    "project",   "up",    "down", "head",
                                               "matmul", "attention", "embed", "norm", "finish"};
  return names[op];
}

static TunedOp gemm_op(const Stage *stage) {
  if (stage_appends(stage)) return TUNED_QKV;
  if (stage->on_outputs) return TUNED_HEAD;
  if (stage->kind == STAGE_MATMUL) return TUNED_MATMUL;
  if (stage->output == BUFFER_HIDDEN) return TUNED_UP;
  return stage->input == BUFFER_HIDDEN ? TUNED_DOWN : TUNED_PROJECT;
}

TunedOp tuned_op_of(const Stage *stage) {
  switch (stage->kind) {
    case STAGE_LINEAR:
    case STAGE_MATMUL: return gemm_op(stage);
    case STAGE_ATTENTION: return TUNED_ATTENTION;
    case STAGE_EMBED: return TUNED_EMBED;
    case STAGE_NORM: return TUNED_NORM;
    case STAGE_BIAS:
    case STAGE_ACTIVATION:
    case STAGE_ADD:
    case STAGE_APPEND: return TUNED_EPILOGUE;
    default: return TUNED_OPS;
  }
}

const Stage *tuned_stage(const Plan *plan, TunedOp op) {
  for (size_t i = 0; i < plan->count; i++) {
    if (tuned_op_of(&plan->stages[i]) == op) return &plan->stages[i];
  }
  return NULL;
}

const char *launch_kernel_name(LaunchKernel kernel) {
  static const char *const names[LAUNCH_KERNELS] = {"default", "rows",   "decode",    "gemv",
                                                    "tiled",   "skinny", "fixed",     "specialised",
                                                    "mma",     "wgmma",  "streaming", "grouped"};
  return names[kernel];
}

bool launch_shapes_equal(const LaunchShape *a, const LaunchShape *b) { return memcmp(a, b, sizeof *a) == 0; }

LaunchText launch_shape_text(const LaunchShape *shape) {
  LaunchText out;
  int length = snprintf(out.text, sizeof out.text, "%s", launch_kernel_name(shape->kernel));
  for (size_t i = 0; i < COUNT_OF(fields); i++) {
    const int value = *(const int *)((const char *)shape + fields[i].offset);
    if (value) length += snprintf(out.text + length, sizeof out.text - length, "%s%d", fields[i].name, value);
  }
  return out;
}

// Reads one ":NAME=NUMBER" and moves past it.
static bool parse_field(LaunchShape *shape, const char **text) {
  for (size_t i = 0; i < COUNT_OF(fields); i++) {
    const size_t length = strlen(fields[i].name);
    if (strncmp(*text, fields[i].name, length) != 0) continue;
    const char *digits = *text + length;
    const long value = strtol(digits, NULL, 10);
    int *field = (int *)((char *)shape + fields[i].offset);
    *text = digits + strspn(digits, "0123456789");
    if (*text == digits || value < 1 || value > MAX_FIELD || *field) return false;
    *field = (int)value;
    return true;
  }
  return false;
}

bool launch_shape_parse(LaunchShape *out, const char *text, Error *error) {
  *out = (LaunchShape){0};
  const size_t length = strcspn(text, ":");
  for (LaunchKernel kernel = LAUNCH_ROWS; kernel < LAUNCH_KERNELS; kernel++) {
    const char *name = launch_kernel_name(kernel);
    if (strlen(name) == length && strncmp(text, name, length) == 0) out->kernel = kernel;
  }
  if (out->kernel == LAUNCH_DEFAULT) {
    return FAIL(error, ERROR_USAGE,
                "a launch shape starts with rows, decode, gemv, tiled, skinny, fixed, specialised, mma, "
                "wgmma, streaming or grouped, "
                "as in skinny:rows=4:columns=16:threads=384:chunks=1");
  }
  for (text += length; *text;) {
    if (parse_field(out, &text)) continue;
    return FAIL(error, ERROR_USAGE,
                "a launch shape's fields are rows, columns, threads, chunks and splits, each given at most "
                "once as :NAME=NUMBER, from 1 to %d",
                MAX_FIELD);
  }
  return true;
}

bool tuned_step_covers(const TunedStep *step, StepSize size) {
  return step->decodes == (size.rows == size.sequences) && step->min_rows <= size.rows &&
         size.rows <= step->max_rows && step->min_tokens <= size.longest &&
         (step->max_tokens == 0 || size.longest <= step->max_tokens);
}
