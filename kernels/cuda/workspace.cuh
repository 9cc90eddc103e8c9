// What a runner keeps on the GPU for one plan, and running that plan's stages over it.
#pragma once

#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/launchers.cuh"

extern "C" {
#include "kernels/cuda/tuning/tuning.h"
}

// A TunedStep that was found fit for the plan and the GPU.
struct StepTuning : TunedStep {
  GemmLaunch gemms[TUNED_MATMUL + 1];
  AttentionLaunch attention;
};

// A specialised kernel on the GPU. It stays until the runner closes.
struct LoadedKernel {
  uint64_t digest;  // of its request
  char *cubin;
  void *library;
  void (*kernel)(GemmOp, int);
};

struct Workspace {
  const CudaBackend *backend;
  const Plan *plan;
  RunnerConfig config;
  Stream stream;
  Allocations allocations;
  size_t kv_bytes, scratch_bytes;

  void *buffers[BUFFER_COUNT];
  char *cache;           // [layers, pages, a page]
  Column **constants;    // on the host: for each stage that multiplies, its columns
  float2 *row_sums;      // Prescaled.sums; its values are in BUFFER_NORMED
  void *dequantized[2];  // INT8 matrices as whole numbers, for kernels that cannot read bytes
  size_t dequantized_elements;
  float *attention_partials;
  unsigned *attention_arrivals, *sample_arrivals;
  unsigned long long *best_keys;
  float *adjusted_logits;
  int *sampled, *page_tokens;
  uint32_t *sink;
  TokenResult *results;  // pinned [MAX_STEPS_IN_FLIGHT, max_rows]
  TopToken *tops;        // pinned [MAX_STEPS_IN_FLIGHT, max_rows, MAX_TOP_TOKENS]
  Cublas *cublas;

  StepTuning tunings[MAX_TUNED_STEPS];
  size_t tuning_count;
  LoadedKernel *loaded;
  size_t loaded_count, loaded_capacity;

  DType buffer_type(Buffer buffer) const;
  Cache layer_cache(int layer) const;
  // The gain of the next norm after `stage` if a fused GEMM applies it, and nothing changes the residual
  // first.
  const float *next_gain(size_t stage) const;

  // A number for the tuning of such a step, which is 0 if there is none.
  int find_tuning(StepSize size) const;
  const StepTuning *tuning_at(int number) const { return number ? &tunings[number - 1] : nullptr; }
  GemmProblem linear_problem(const Stage &stage, int rows) const;
  GemmLaunch linear_choice(const Stage &stage, int rows, const StepTuning *tuning = nullptr) const;
  AttentionProblem attention_problem(int rows, int sequences, int longest) const;
  AttentionLaunch attention_choice(int rows, int sequences, int longest, const StepTuning *tuning) const;
};

// `space` starts zeroed, and needs closing after a failure too.
bool workspace_open(Workspace &space, const CudaBackend &backend, const Plan *plan,
                    const RunnerConfig &config, Error *error);
void workspace_close(Workspace &space);

// A GEMM's sizes and its way of finishing, without what a step adds.
GemmOp stage_gemm(const Workspace &space, const Stage &stage);
void unload_kernels(Workspace &space);
bool cuda_load_tuning(Runner *runner, const char *setting, const char *version, const Notices *notices,
                      char summary[TUNING_SUMMARY_BYTES], Error *error);

// A runner's graphs hold its launch shapes, so they go when those change.
Workspace &cuda_runner_workspace(Runner *runner);
void cuda_runner_forget_graphs(Runner *runner);

// Queues every kernel of a step. With `distributions`, also the copies of its log-probabilities to the host.
void launch_step(Workspace &space, const Step &step, float *distributions);

const char *stage_kernel_name(const Workspace &space, const Stage &stage, int rows, int sequences);
