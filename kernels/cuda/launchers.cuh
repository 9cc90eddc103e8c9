// The launchers, one or two for each kernel file, and their arguments. `threads` is a tuned block size, or 0.
#pragma once

#include "kernels/cuda/gemm/gemm.cuh"
#include "kernels/cuda/select/candidates.cuh"

struct Embed {
  DType type;
  Matrix table;
  Level level;
  const float *positions;
  Step step;
  const int *sampled;  // [slots]
  int *page_tokens;    // [pages, PAGE_TOKENS]
  float *residual;
  const float *next_gain;  // with it, `next` is filled, in one part
  Prescaled next;
};

int embed_threads(int width, int rows);
void embed(Stream &stream, const Embed &op, int threads = 0);

// out = norm(residual)
struct Normalize {
  DType type;
  int rows, width;
  const float *residual;
  const StepOutput *gather;
  Norm norm;
  void *out;
};

constexpr int NORM_THREADS = 128, ELEMENTWISE_THREADS = 256;

void normalize(Stream &stream, const Normalize &op, int threads = 0);

// With `branch`, residual += norm(branch). With `next_gain`, `next` is then filled, in residual_parts.
struct ResidualRows {
  DType type;
  int rows, width;
  float *residual;
  const StepOutput *gather;
  const float *branch;
  Norm norm;
  const float *next_gain;
  Prescaled next;
  uint32_t *sink;
};

void finish_residual(Stream &stream, const ResidualRows &op);

// Adds up the rows of states [rows, width] in each of the step's spans, into sums [its result, width].
void sum_spans(Stream &stream, float *sums, const float *states, int width, const Step &step);

// Fills a stage's constants, once, when a runner opens.
void fold_constants(Stream &stream, DType type, Column *out, const Stage &stage, const PlanShape &shape,
                    const float *next_gain);

// Finishes f32 sums [rows, sums_stride]: with op.constants if it has them, else with `bias` or
// nothing.
void run_epilogue(Stream &stream, const GemmOp &op, const float *sums, int sums_stride, const float *bias,
                  int threads = 0);

// Quantized weights as `type`, without their rows' scales.
void dequantize_int8_weights(Stream &stream, DType type, const Dequantization &weights);
void dequantize_int4_weights(Stream &stream, DType type, const Matrix &weight, void *out);

// GEMMs on CUDA cores, for any type and shape. They take a norm's statistics themselves.
void gemm_gemv(Stream &stream, const GemmOp &op, int threads = 0);
void gemm_tiled(Stream &stream, const GemmOp &op);

// GEMMs on Tensor Cores, for 16-bit types and a k that is a multiple of 64. They fill op.next.
void gemm_skinny(Stream &stream, const GemmOp &op, const GemmLaunch &choice);
void gemm_mma(Stream &stream, const GemmOp &op, const GemmLaunch &choice);
void gemm_hopper(Stream &stream, const GemmOp &op, const GemmLaunch &choice);
void gemm_streaming_mma(Stream &stream, const GemmOp &op, const GemmLaunch &choice);
void gemm_streaming_hopper(Stream &stream, const GemmOp &op, const GemmLaunch &choice);

// Any of the above.
void launch_gemm(Stream &stream, const GemmOp &op, const GemmLaunch &gemm);

// cuBLAS, opened on first use. It computes bare f32 sums [rows, sums_stride].
struct Cublas;
constexpr size_t CUBLAS_WORKSPACE_BYTES = size_t{32} << 20;
void *open_cublas_library(const char *name);  // of the toolkit that built this; or NULL
Cublas *cublas_open(cudaStream_t stream, void *workspace, Error *error);
void cublas_close(Cublas *cublas);
void gemm_cublas(Stream &stream, Cublas *cublas, const GemmOp &op, float *sums, int sums_stride);

constexpr int NO_WINDOW = 1 << 30;
constexpr float NO_SCORE = -1e30F;  // finite, so that an empty sum rescales to 0 and not to NaN

struct Attention {
  DType type;
  int heads;
  float scale;
  int window;   // or NO_WINDOW
  void *query;  // [rows, heads, head_size], like `attended`
  void *attended;
  Cache cache;
  Step step;
  float *scores;  // materialised attention: [rows, heads, context]
  int context, pages;
  float *partials;     // split rows: [rows, heads, splits, head_size + 4]
  unsigned *arrivals;  // split rows: [rows, heads], zero between kernels
  uint32_t *sink;

  // With these f32 sums of QKV [rows, all heads, head_size], a kernel first does the work of finish_heads.
  float *qkv_sums;
  Rotary rotary;

  Cache scales;  // of an INT8 cache: pages with heads of one float. Otherwise it has no data

  // Kernels without GENERAL leave out what a window and an INT8 cache need.
  bool is_general() const { return window != NO_WINDOW || scales.data; }

  // The first token that a row at `position` sees, and whether it sees one that is `distance` before its own.
  template <bool GENERAL = true>
  __device__ int first_seen(int position) const {
    return GENERAL ? max(position + 1 - window, 0) : 0;
  }
  __device__ bool sees(int distance) const { return unsigned(distance) < unsigned(window); }
  __device__ int kv_head(int head) const { return head / (heads / cache.kv_heads); }
  __device__ const float *scales_of(int kv_head, bool values) const {
    return static_cast<const float *>(scales.data) + kv_head * PAGE_TOKENS +
           (values ? scales.values_offset() : 0);
  }
  // N dimensions of a token's key or value in an INT8 cache, times its scale.
  template <int N>
  __device__ void dequantize(float *out, int sequence, int position, int kv_head, bool values,
                             int dimension) const {
    const Int8 *head = static_cast<const Int8 *>(cache.data) + kv_head * cache.head_elements() +
                       (values ? cache.values_offset() : 0);
    const float factor = scales_of(kv_head, values)[scales.offset(step.pages_of(sequence), position)];
    load_floats<N>(out, head + cache.offset(step.pages_of(sequence), position) + dimension);
    UNROLL
    for (int i = 0; i < N; i++) out[i] *= factor;
  }
  __device__ size_t vector_at(int row, int head) const {
    return (size_t(row) * heads + head) * cache.head_size;
  }
  __device__ float *sums_of(int row, int head) const {
    return qkv_sums + (size_t(row) * (heads + 2 * cache.kv_heads) + head) * cache.head_size;
  }
  __device__ float *scores_of(int row, int head) const {
    return scores + (size_t(row) * heads + head) * context;
  }
};

// Calls `body` with two constants: the panels of 64 dimensions that hold a head, and GENERAL. The widest
// heads have only a general kernel.
template <typename Body>
void with_panels(const Attention &op, Body body) {
  const int size = op.cache.head_size;
  with_index<5>(size > 128 ? 4 : 2 * (size > 64) + op.is_general(), [&](auto index) {
    constexpr int I = decltype(index)::value;
    body(std::integral_constant<int, 1 << I / 2>{}, std::bool_constant < I % 2 == 1 || I == 4 > {});
  });
}

// Applies the parts that op.rotary has to the query and key heads of op.qkv_sums. With op.query it stores the
// queries there and appends to the cache; without, the heads stay in place.
void finish_heads(Stream &stream, const Attention &op);

void attend_rows(Stream &stream, const Attention &op, const AttentionLaunch &choice);
void attend_decode(Stream &stream, const Attention &op, const AttentionLaunch &choice);
void attend_grouped(Stream &stream, const Attention &op, const AttentionLaunch &choice);
void attend_flash(Stream &stream, const Attention &op);
void attend_flash_singles(Stream &stream, const Attention &op);
void attend_hopper(Stream &stream, const Attention &op);

// Materialised attention. The two GEMMs use Tensor Cores if the step has tiles.
void attention_scores(Stream &stream, const Attention &op);
void attention_softmax(Stream &stream, const Attention &op);
void attention_weighted_sum(Stream &stream, const Attention &op);

// Block i takes logits row i, for step.outputs[first_output + i].
struct Sample {
  float *logits;
  float *adjusted;  // [outputs, stride]: with penalties and biases, for those that have any
  int stride, vocabulary, sampleable;
  int first_output, outputs;
  Step step;
  int *sampled;
  const int *page_tokens;
  const float *residual;  // these four give the levelled head's offset, for the repetition penalty
  int width;
  Norm norm;
  const float *shift;
  TokenResult *results;  // the host's rings
  TopToken *tops;
  int max_rows;
  bool normalizes;                // leave log-probabilities in `logits`
  unsigned long long *best_keys;  // [outputs], zero between kernels, like `arrivals`
  unsigned *arrivals;
  uint32_t *sink;
  int slot_rows;
  bool has_argmax;  // the head's GEMM filled best_keys, and stored no logits
};

void sample_tokens(Stream &stream, const Sample &op);
void score_tokens(Stream &stream, const Sample &op);

struct Drafting {
  Step step;
  int *sampled, *next_positions, *page_tokens;
  TokenResult *results;
};

// The first and the last kernel of a step that speculates.
void settle_drafts(Stream &stream, const Drafting &op);
void accept_drafts(Stream &stream, const Drafting &op);
