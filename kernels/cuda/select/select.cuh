// The one place that decides what a step launches, from the plan, the step's shape and the GPU. It touches no
// memory of the GPU; launch.cu runs what it lists.
#pragma once

#include "kernels/cuda/select/candidates.cuh"

extern "C" {
#include "kernels/cuda/tuning/tuning.h"
}

enum class LaunchKind {
  STAGE,       // the one kernel of a stage that is no GEMM
  PRESCALE,    // the input of a late norm, which no earlier kernel left ready
  DEQUANTIZE,  // `weights`, for a GEMM that cannot read them as they are
  GEMM,
  EPILOGUE,  // after cuBLAS
  HEADS,     // an epilogue that needs whole heads, after a GEMM that stored its sums
  SPANS,     // the final norm of every row, and the sums of the step's spans
  SETTLE,    // the positions and drafts that depend on earlier steps' results
  ACCEPT,    // of the drafts that were sampled
};

// Rows first to first + n - 1 of a stage's matrix, dequantized in one of two buffers. With n = 0 there are
// none.
struct WeightSlice {
  size_t stage;
  int first, n, buffer;
};

struct Launch {
  LaunchKind kind;
  size_t stage;
  int rows;
  int first_output;     // of the tile of outputs in hand
  bool gathers;         // row i is that of output first_output + i
  int first_logit;      // of the rows of logits that it samples
  bool norms_heads;     // it runs an epilogue that needs whole heads: a GEMM, or the attention after one
  bool fuses_argmax;    // for the head's GEMM, and the greedy sampling after it
  bool evicts_weights;  // from L2 first
  int threads;          // 0 for the kernel's own choice
  AttentionLaunch attention;
  GemmLaunch gemm;
  int first_column, columns;  // of the stage's, for a GEMM
  int norm_parts;             // of the statistics that a late norm reads; with 0 the kernel takes them itself
  int next_parts;             // of those that it leaves for the next norm
  WeightSlice weights, next_weights;  // the latter are the Hopper GEMM's side job
};

// Penalties and biases go into a copy of this many rows of logits at most.
constexpr int ADJUSTED_ROWS = 128;

// A TunedStep that was found fit for the plan and the GPU.
struct StepTuning : TunedStep {
  GemmLaunch gemms[TUNED_MATMUL + 1];
  DType weight_types[TUNED_MATMUL + 1];  // that each was made for: a quantized checkpoint's layers may differ
  AttentionLaunch attention;
};

struct Selector {
  const Plan *plan;
  RunnerConfig config;
  Gpu gpu;
  bool has_int4, has_small_int8_layers;  // of the plan: found once, since the choice for every GEMM asks
  StepTuning tunings[MAX_TUNED_STEPS];
  size_t tuning_count;

  void set_plan(const Plan *chosen);
  bool has_stage(StageKind kind) const;
  StepShape shape_of(const Batch &batch) const;
  // A step's launches, in order. They are handed over one at a time, since a step allocates nothing.
  void list_launches(const StepShape &shape, void (*take)(void *context, const Launch &launch),
                     void *context) const;
  const char *kernel_name(const Stage &stage, int rows, int sequences) const;

  // The gain of the next norm after `stage` if a fused GEMM applies it, and nothing changes the residual
  // first.
  const float *next_gain(size_t stage) const;
  bool quantizes_heads(const Stage &stage) const {
    return stage_appends(&stage) && config.kv_type == DTYPE_I8;
  }
  bool needs_whole_heads(const Stage &stage) const { return stage_needs_whole_heads(&stage, config.kv_type); }
  // Room for any one quantized matrix but the head, which goes through a few thousand rows at a time.
  size_t dequantized_elements() const;
  // Two where a GEMM dequantizes the next one's weights, which only sm_90a's does, and only from INT8.
  int dequantized_buffers() const;

  // A number for the tuning of such a step, which is 0 if there is none.
  int find_tuning(StepSize size) const;
  const StepTuning *tuning_at(int number) const { return number ? &tunings[number - 1] : nullptr; }
  GemmProblem gemm_problem(const Stage &stage, int m) const;
  GemmLaunch gemm_launch(const Stage &stage, int m, const StepTuning *tuning = nullptr) const;
  GemmLaunch untuned_gemm(const GemmProblem &problem) const;
  AttentionProblem attention_problem(int rows, int sequences, int longest) const;
  // For `rows` sequences of one row each, beside prompts.
  AttentionLaunch singles_launch(int rows, int longest) const;
  AttentionLaunch attention_launch(int rows, int sequences, int longest, const StepTuning *tuning) const;
};
