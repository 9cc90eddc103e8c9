// Launch shapes as data: what `mini-infer tune` tries, saves, and hands to a runner in place of its defaults.
#pragma once

#include <stdint.h>

#include "kernels/plan.h"

// The stages of one op share a launch shape, in every layer.
typedef enum {
  TUNED_QKV,
  TUNED_PROJECT,
  TUNED_UP,
  TUNED_DOWN,
  TUNED_HEAD,
  TUNED_MATMUL,  // the bare GEMMs of an unfused plan
  TUNED_ATTENTION,
  TUNED_EMBED,
  TUNED_NORM,
  TUNED_EPILOGUE,  // its passes over a GEMM: bias, activation, add and append
  TUNED_OPS
} TunedOp;

const char *tuned_op_name(TunedOp op);
// TUNED_OPS if the stage has no launch shape to choose.
TunedOp tuned_op_of(const Stage *stage);
// The first stage of `op`, or NULL.
const Stage *tuned_stage(const Plan *plan, TunedOp op);

typedef enum {
  LAUNCH_DEFAULT,      // whatever the back end would choose
  LAUNCH_ROWS,         // threads; for attention also splits
  LAUNCH_DECODE,       // attention: threads, splits
  LAUNCH_GEMV,         // threads
  LAUNCH_TILED,        // rows, columns
  LAUNCH_SKINNY,       // rows, columns, threads that multiply, chunks of 64 of k for each warp
  LAUNCH_FIXED,        // the same kernel, built in with a well-known GEMM's sizes as constants
  LAUNCH_SPECIALISED,  // or compiled so at run time
  LAUNCH_MMA,          // rows, and for a GEMM columns
  LAUNCH_WGMMA,        // likewise
  LAUNCH_STREAMING,    // rows, columns, splits
  LAUNCH_GROUPED,      // attention: threads, splits
  LAUNCH_KERNELS
} LaunchKernel;

// One block's share of the work. Fields that a kernel does not have are 0.
typedef struct {
  LaunchKernel kernel;
  int rows, columns, threads, chunks;
  int splits;  // the most blocks that share one row's context
} LaunchShape;

const char *launch_kernel_name(LaunchKernel kernel);
bool launch_shapes_equal(const LaunchShape *a, const LaunchShape *b);

// Such as "skinny:rows=4:columns=24:threads=192:chunks=2".
typedef struct {
  char text[128];
} LaunchText;
LaunchText launch_shape_text(const LaunchShape *shape);
bool launch_shape_parse(LaunchShape *out, const char *text, Error *error);

// Shapes that were tuned on max_rows rows of sequences of `tokens`, and the steps that they apply to. They
// were judged together, so all apply or none.
typedef struct {
  bool decodes;  // a row for each sequence. Otherwise prompts, and attention's shape is for a single one
  int min_rows, max_rows;
  int tokens, min_tokens, max_tokens;  // in the longest sequence; a limit of 0 is none
  int compiler;  // the version of NVRTC that made the specialised kernels, as 1000 * major + 10 * minor
  LaunchShape shapes[TUNED_OPS];
} TunedStep;

enum { MAX_TUNED_STEPS = 32, MAX_TUNED_ROWS = 1 << 20 };  // for one plan; in one step

typedef struct {
  int rows, sequences;
  int longest;  // tokens in any sequence
} StepSize;

enum { USUAL_TUNED_TOKENS = 256 };  // in each sequence of a decode step

bool tuned_step_covers(const TunedStep *step, StepSize size);
