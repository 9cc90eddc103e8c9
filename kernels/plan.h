// A forward pass as a flat list of stages. A model family appends fused stages; plan_expand derives the
// primitives from them, and that expansion defines what each fused stage means.
#pragma once

#include "kernels/weight.h"

// What stages pass to one another. Rows are dense, at the width of the stage that wrote them. "Compute" is
// the runner's dtype on a GPU and f32 on the CPU.
typedef enum {
  BUFFER_RESIDUAL,  // f32 [rows, width]
  BUFFER_NORMED,    // compute [rows, width]
  BUFFER_QUERY,     // compute [rows, heads * head_size]
  BUFFER_ATTENDED,  // compute [rows, heads * head_size]
  BUFFER_HIDDEN,    // compute [rows, the MLP's width]
  BUFFER_GEMM,      // f32 [rows, weight.rows]: bare sums between primitives
  BUFFER_SCORES,    // f32 [rows, heads, context]; entries that a row does not see are unspecified
  BUFFER_LOGITS,    // f32 [outputs, plan_logits_stride]; entries past the vocabulary are unspecified
  BUFFER_COUNT
} Buffer;

typedef enum {
  // RESIDUAL = weight[token] * level.scale + level.mean + positions[position]. Also notes each token in its
  // page, for the repetition penalty.
  STAGE_EMBED,
  // [NORM,] MATMUL, [BIAS,] and then the primitives of its epilogue.
  STAGE_LINEAR,
  // QUERY -> ATTENDED: causal and within the window, over the layer's pages, without a matrix of scores.
  STAGE_ATTENTION,
  // NORM of GEMM, ADD: the end of a branch whose result is normed. GEMM is unspecified afterwards.
  STAGE_NORM_ADD,
  // LOGITS -> each output's TokenResult. It may overwrite LOGITS.
  STAGE_SAMPLE,

  STAGE_NORM,          // RESIDUAL -> NORMED, or GEMM in place
  STAGE_MATMUL,        // input x weight -> GEMM, or LOGITS for the head
  STAGE_BIAS,          // GEMM += bias
  STAGE_ACTIVATION,    // GEMM -> HIDDEN; if gated, HIDDEN[i] = activation(GEMM[2i]) * GEMM[2i + 1]
  STAGE_ADD,           // RESIDUAL += GEMM
  STAGE_HEAD_NORM,     // RMSNorm of each head of GEMM's queries and keys, in place
  STAGE_ROTATE,        // RoPE of GEMM's queries and keys, in place
  STAGE_APPEND,        // GEMM, as [queries, keys, values] -> QUERY and the layer's pages; see kv_cache.h
  STAGE_SCORES,        // QUERY . keys * score_scale -> SCORES
  STAGE_SOFTMAX,       // SCORES in place
  STAGE_WEIGHTED_SUM,  // SCORES . values -> ATTENDED
} StageKind;

// What becomes of a GEMM's sums, once they have their bias.
typedef enum {
  EPILOGUE_STORE,      // they stay as they are, in f32
  EPILOGUE_ACTIVATE,   // ACTIVATION
  EPILOGUE_GATE,       // ACTIVATION, gated: the weight's rows alternate gate and up
  EPILOGUE_ADD,        // ADD
  EPILOGUE_APPEND,     // APPEND
  EPILOGUE_ROTATE,     // ROTATE, APPEND
  EPILOGUE_HEAD_NORM,  // HEAD_NORM, [ROTATE,] APPEND
} Epilogue;

typedef enum {
  ACTIVATION_NONE,
  ACTIVATION_GELU_TANH,
  ACTIVATION_GELU_ERF,
  ACTIVATION_GELU_SIGMOID,
  ACTIVATION_RELU,
  ACTIVATION_SILU,
} Activation;

// LayerNorm or RMSNorm. Like every vector here, gain and bias come from the back end's load_vector.
typedef struct {
  const float *gain, *bias;  // [width]; no gain means no norm. The bias may be NULL
  float epsilon;
  bool rms;  // the mean is taken as 0
} Norm;

// What happens to each head of queries and keys before it is stored. RoPE turns the neighbours (x, y) at 2i
// and 2i + 1 into (x cos - y sin, y cos + x sin), by the f32 product position * frequencies[i]. Checkpoints
// pair i with i + head_size / 2, so a family reorders rows as it loads, which changes no score.
typedef struct {
  const float *frequencies;            // [head_size / 2], or NULL for no RoPE
  const float *query_gain, *key_gain;  // [head_size], of an RMSNorm that comes first; or both NULL
  float epsilon;
} Rotary;

// Undoes the levelling of the head's columns (docs/accuracy.md). All NULL for a matrix stored as it came.
typedef struct {
  const float *mean, *scale;  // [width], for EMBED
  const float *shift;         // [width], mean / scale, for SAMPLE: a true logit is LOGITS + norm(x) . shift
} Level;

// A primitive keeps the fields of the stage that it came from, so weight.rows is the width of its GEMM.
// STAGE_MATMUL alone has all but its weight cleared: it is a STAGE_LINEAR with nothing fused.
typedef struct {
  StageKind kind;
  Buffer input, output;
  int layer;
  bool on_outputs;  // runs on the batch's outputs, not its rows: row i reads RESIDUAL row outputs[i].row
  Norm norm;        // with one, a linear stage's input is RESIDUAL
  Matrix weight;
  const float *bias;  // [weight.rows], or NULL
  Epilogue epilogue;  // of a primitive, only what that one does
  Activation activation;
  Rotary rotary;
  float score_scale;
  int window;              // a row sees only so many tokens, its own among them; or 0 for all
  const float *positions;  // [positions, width], or NULL
  Level level;
} Stage;

typedef struct {
  int layers, width, heads, kv_heads, head_size;
  int vocabulary;  // rows of the head, all of which count in a log-sum-exp
  int sampleable;  // ids from here up have no token, and are never sampled
} PlanShape;

// Start from {.shape = ...}. Stages that run on outputs come last.
typedef struct {
  PlanShape shape;
  Stage *stages;
  size_t count, capacity;
  Norm final_norm;      // as the checkpoint has it: the head's own may have scales folded in
  bool sensitive_head;  // rounding the head's inputs to 8 bits would cost this model too much accuracy
  bool sensitive_qkv;   // and so would rounding those of QKV
  bool out_of_memory;   // an append failed; plan_expand reports it, so that a forward pass needs no checks
} Plan;

void plan_append(Plan *plan, Stage stage);
void plan_free(Plan *plan);

// The fused stages, as a family's forward pass uses them.
void plan_embed(Plan *plan, Matrix table, Level level, const float *positions);
void plan_qkv(Plan *plan, int layer, Norm norm, Matrix weight, const float *bias, Rotary rotary);
void plan_attention(Plan *plan, int layer, float score_scale, int window);
void plan_up(Plan *plan, int layer, Norm norm, Matrix weight, const float *bias, Activation activation);
void plan_gated_up(Plan *plan, int layer, Norm norm, Matrix weight, const float *bias, Activation activation);
void plan_add(Plan *plan, int layer, Buffer input, Matrix weight, const float *bias);
void plan_normed_add(Plan *plan, int layer, Buffer input, Matrix weight, const float *bias, Norm norm);
void plan_logits(Plan *plan, Norm norm, Matrix head, Level level);

// Copies `plan` to `out`, with its linear stages, its attention stages, both or neither as primitives.
bool plan_expand(Plan *out, const Plan *plan, bool linear, bool attention, Error *error);

// Where a plan's stages stop needing every row. Both are plan->count if no stage runs on outputs.
typedef struct {
  size_t first_pruned;  // the last keys and values are stored, so only rows with an output still matter
  size_t first_on_outputs;
} PlanTail;

PlanTail plan_tail(const Plan *plan);

// The elements in one row of a buffer that `stage` uses.
size_t stage_row_elements(const PlanShape *shape, const Stage *stage, Buffer buffer, int context);
// The most elements that a stage of `plan` keeps in one row of `buffer`; 0 if none uses it.
size_t plan_row_elements(const Plan *plan, Buffer buffer, int context);

// Whether any GEMM's matrix is of that type.
bool plan_has_weights(const Plan *plan, DType type);

static inline bool stage_has_gemm(const Stage *stage) {
  return stage->kind == STAGE_LINEAR || stage->kind == STAGE_MATMUL;
}

// Whether it writes QUERY and the layer's pages.
static inline bool stage_appends(const Stage *stage) { return stage->epilogue >= EPILOGUE_APPEND; }

// The first position that a row at `position` attends to.
static inline int stage_first_seen(const Stage *stage, int position) {
  return stage->window && position >= stage->window ? position + 1 - stage->window : 0;
}

// Whether a fused stage's epilogue needs whole heads, which no one part of a GEMM may hold: to norm them, or
// to scale them for an INT8 cache.
static inline bool stage_needs_whole_heads(const Stage *stage, DType kv_type) {
  return stage->epilogue == EPILOGUE_HEAD_NORM || (stage_appends(stage) && kv_type == DTYPE_I8);
}

// The width of what a linear stage, or an activation, writes to BUFFER_HIDDEN.
static inline int stage_hidden_width(const Stage *stage) {
  return stage->weight.rows / (stage->epilogue == EPILOGUE_GATE ? 2 : 1);
}

// Rounded up so that every row of logits is aligned for vector stores.
static inline int plan_logits_stride(const PlanShape *shape) { return (shape->vocabulary + 63) / 64 * 64; }

// Such as "norm+linear+activation" or "softmax".
const char *stage_name(const Stage *stage);
