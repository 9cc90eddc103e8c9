// What a runner keeps on the GPU for one plan, and running that plan's stages over it.
#pragma once

#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/launchers.cuh"
#include "kernels/cuda/select/select.cuh"

// A specialised kernel on the GPU. It stays until the runner closes.
struct LoadedKernel {
  uint64_t digest;  // of its request
  char *cubin;
  void *library;
  void (*kernel)(GemmOp, int);
};

struct Workspace : Selector {
  const CudaBackend *backend;
  Stream stream;
  Allocations allocations;
  size_t kv_bytes, scratch_bytes;

  void *buffers[BUFFER_COUNT];
  char *cache;           // [layers, pages, a page], and then likewise the scales of INT8
  Column **constants;    // on the host: for each stage with a GEMM, its columns
  float2 *row_sums;      // Prescaled.sums; its values are in BUFFER_NORMED
  void *dequantized[2];  // quantized matrices in the compute type, for kernels that cannot read them
  float *attention_partials, *gemm_partials;
  unsigned *attention_arrivals, *gemm_arrivals, *sample_arrivals;
  unsigned long long *best_keys;
  float *adjusted_logits;
  int *sampled, *next_positions;  // by StepRow.slot
  int *page_tokens;
  uint32_t *sink;
  TokenResult *results;  // pinned [MAX_STEPS_IN_FLIGHT, max_rows]
  TopToken *tops;        // pinned [MAX_STEPS_IN_FLIGHT, max_rows, MAX_TOP_TOKENS]
  float *span_sums;      // pinned [MAX_STEPS_IN_FLIGHT, runner_token_rows, width], once reserved
  Cublas *cublas;

  LoadedKernel *loaded;
  size_t loaded_count, loaded_capacity;

  DType buffer_type(Buffer buffer) const;
  Cache layer_cache(int layer) const;
  Cache layer_scales(int layer) const;  // with no data, unless the cache is INT8
};

// `space` starts zeroed, and needs closing after a failure too.
bool workspace_open(Workspace &space, const CudaBackend &backend, const Plan *plan,
                    const RunnerConfig &config, Error *error);
void workspace_close(Workspace &space);

void unload_kernels(Workspace &space);
bool cuda_load_tuning(Runner *runner, const char *setting, const char *version, const Notices *notices,
                      char summary[TUNING_SUMMARY_BYTES], Error *error);

// A runner's graphs hold its launch shapes, so they go when those change.
Workspace &cuda_runner_workspace(Runner *runner);
void cuda_runner_forget_graphs(Runner *runner);

// Queues every kernel of a step. With `distributions`, also the copies of its log-probabilities to the host.
void launch_step(Workspace &space, const Step &step, float *distributions);
