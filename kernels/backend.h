// The back-end interface, between the engine and a device. A Backend holds a model's weights; a Runner holds
// one plan's KV pages and scratch, and runs batches. Several runners may share a back end, each used by one
// thread.
#pragma once

#include "kernels/batch.h"
#include "kernels/kv_cache.h"
#include "kernels/plan.h"

typedef enum { GEMM_AUTO, GEMM_TENSOR_CORE, GEMM_TILED, GEMM_CUBLAS } GemmChoice;

enum { MAX_STEPS_IN_FLIGHT = 4, TUNING_SUMMARY_BYTES = 512 };

typedef struct {
  DType dtype;                  // on a GPU, of the inputs of GEMMs. Matrices have it, or are quantized
  DType kv_type;                // of the KV cache. A GPU takes only `dtype` and DTYPE_I8
  int max_rows, max_sequences;  // in one batch
  int context;                  // the most tokens in one sequence
  int pages;
  int max_drafts;         // of one sequence in a batch, up to MAX_DRAFTS
  GemmChoice gemm;        // the CPU has one kernel and ignores it
  bool graphs;            // replay steps as CUDA graphs; the CPU ignores it
  bool overlap;           // let a kernel start while its predecessor ends (PDL)
  bool deterministic;     // a row's bits depend on its own sequence alone. It excludes GEMM_CUBLAS and tuning
  struct KernelLog *log;  // of kernel_log.h, to time every kernel, with graphs and overlap off; or NULL
} RunnerConfig;

// BUFFER_LOGITS holds this many rows. Longer lists of outputs pass through the last stages a tile at a time.
static inline int runner_logit_rows(const RunnerConfig *config) {
  const int wanted =
      config->max_rows / 16 > config->max_sequences ? config->max_rows / 16 : config->max_sequences;
  return wanted < 512 ? wanted : 512;
}

// The most rows of a step in which each row sends the host a whole vector.
static inline int runner_token_rows(const RunnerConfig *config) {
  const int wanted = config->max_sequences > 1024 ? config->max_sequences : 1024;
  return wanted < config->max_rows ? wanted : config->max_rows;
}

typedef struct Runner Runner;
struct Runner {
  int depth;  // steps that may be submitted and not yet collected: 1 to MAX_STEPS_IN_FLIGHT
  size_t kv_bytes, scratch_bytes;
  uint64_t launches;  // kernels (on the CPU, passes over data) run so far

  // Queues one step and copies what it needs of `batch`. Steps run in order. It allocates no buffer.
  bool (*submit)(Runner *runner, const Batch *batch, Error *error);
  // Waits for the oldest step. Fills results [output_count] and tops [output_count, top_count].
  bool (*collect)(Runner *runner, TokenResult *results, TopToken *tops, Error *error);
  // Makes room for the sums of spans, unless it has done so before.
  bool (*reserve_spans)(Runner *runner, Error *error);
  const float *span_sums;  // [span_count, width] of the step last collected, until the next submit
  // The kernel that runs `stage` of the runner's plan on `rows` rows from `sequences` sequences.
  const char *(*kernel_name)(const Runner *runner, size_t stage, int rows, int sequences);
  // Applies what `mini-infer tune` saved for this device, plan and `version` of the program. `setting` is
  // "auto", "off" or a file. What cannot be used gives a notice and the defaults; only a named file that
  // cannot be read is an error. `summary` takes a line for people. NULL where there is nothing to tune.
  bool (*load_tuning)(Runner *runner, const char *setting, const char *version, const Notices *notices,
                      char summary[TUNING_SUMMARY_BYTES], Error *error);
  // Waits for the steps in flight.
  void (*close)(Runner *runner);

  // For checking and timing single ops, with no step in flight. Values cross as f32, rounded on the way in.
  // A buffer is flat, with room for max_rows (LOGITS: runner_logit_rows) times plan_row_elements.
  // A step that samples and is not scored need not fill LOGITS.
  bool (*write_buffer)(Runner *runner, Buffer buffer, const float *values, size_t count, Error *error);
  bool (*read_buffer)(Runner *runner, Buffer buffer, float *values, size_t count, Error *error);
  // A page crosses as [keys then values, kv_heads, PAGE_TOKENS, head_size].
  bool (*write_page)(Runner *runner, int layer, int page, const float *values, Error *error);
  bool (*read_page)(Runner *runner, int layer, int page, float *values, Error *error);
  // On a GPU: queues the last step's kernels `times` more on `stream`, a cudaStream_t, and nothing else, so
  // that a caller can capture and time them. A failure shows in the next call. Both are NULL on the CPU.
  void (*replay)(Runner *runner, int times);
  void *stream;
};

typedef struct Backend Backend;
struct Backend {
  bool is_gpu;
  char name[128];       // "NVIDIA H100 80GB HBM3", or the CPU's model, threads and instruction set
  size_t weight_bytes;  // loaded so far

  // Announces the weights' total before they load, so that too little memory is an error up front. Optional.
  bool (*reserve)(Backend *backend, size_t bytes, Error *error);
  // Both results live until the back end closes.
  bool (*load_matrix)(Backend *backend, Matrix *out, const MatrixSource *source, WeightFormat format,
                      Error *error);
  bool (*load_vector)(Backend *backend, const float **out, const float *values, size_t count, Error *error);

  // Whether STAGE_ATTENTION runs at this head size. If not, the plan must hold its primitives.
  bool (*fuses_attention)(const Backend *backend, int head_size);
  // `plan` must outlive the runner.
  Runner *(*open_runner)(Backend *backend, const Plan *plan, const RunnerConfig *config, Error *error);

  // Measured, not summed. GPU: the drop in free memory since its context was made. CPU: resident memory.
  size_t (*used_bytes)(const Backend *backend);
  // What may still be allocated. Optional.
  size_t (*free_bytes)(const Backend *backend);
  // Times reads of a buffer larger than the caches.
  bool (*measure_bandwidth)(Backend *backend, double *bytes_per_second, Error *error);
  // The device's running count of energy, or -1 if it gives none. Optional.
  int64_t (*energy_millijoules)(const Backend *backend);
  void (*close)(Backend *backend);
};
