// The table of cases, and the weights, plans and batches that a row of it stands for.
#pragma once

#include "kernels/reference/reference.h"
#include "tools/lab/harness/harness.h"

// A case's plan has these parts, in this order.
enum {
  PART_EMBED = 1,
  PART_QKV = 2,
  PART_ATTENTION = 4,
  PART_PROJECT = 8,
  PART_UP = 16,
  PART_DOWN = 32,
  PART_HEAD = 64,
  PART_SAMPLE = 128,
};

// How a case's stages differ from GPT-2's.
enum {
  TRAIT_RMS = 1,  // RMSNorm without a bias
  TRAIT_GATED = 2,
  TRAIT_ROPE = 4,  // and no table of positions
  TRAIT_HEAD_NORM = 8,
  TRAIT_NO_QKV_BIAS = 16,
  TRAIT_NO_OTHER_BIAS = 32,
  TRAIT_BRANCH_NORM = 64,  // and each layer has its own RoPE
};

typedef enum {
  VALUES_RANDOM,
  VALUES_INTEGERS,    // inputs and weights up to 127 in size, whose products must be exact
  VALUES_TIED,        // logits in steps of a half
  VALUES_MASKED,      // random, and most sequences have a mask, another in each step
  VALUES_NOT_FINITE,  // a NaN or infinity among some rows' logits, or in the embedding of position 7
} Values;

// `scripts` holds independent runs between ";", each of steps between "|" that are in flight together. A step
// lists sequences as ROWS[@POSITION][s|n][*COPIES], and the nth of each step is the same sequence. For ROWS,
// "c" is one row of TOKEN_SAMPLED and 0 sits the step out. A sequence's last row is sampled; with "s" its
// other rows are scored too, and with "n" it has no output. A step that opens with "!" asks for tops and
// distributions.
typedef struct {
  const char *name;
  unsigned parts;
  const char *scripts;
  int width, hidden, heads, kv_heads, head_size, vocabulary;
  int layers;       // 0 is one layer, numbered 1 so that the number matters
  int window;       // of layer 1
  StageKind alone;  // unless 0, only the primitives of this kind run
  Activation activation;
  Values values;
  uint8_t traits;
  bool bare;        // no bias, level or positions
  bool cuts;        // sample with top-k, top-p and min-p, which needs exact logits to check
  bool greedy;      // every sequence samples so, with no penalty or bias
  bool int8_cache;  // in place of the type's own
  bool heavy;       // runs only fused, and not in f32
  OpSize size;
} OpCase;

extern const OpCase op_cases[];
extern const size_t op_case_count;

// The harness has no use for a failed allocation of its own: these end the program.
void must(bool succeeded, const Error *error);
void *must_allocate(size_t count, size_t item_bytes);

// In place, to the nearest values that `type` holds.
void round_to(DType type, float *values, size_t count);

// Uniform in -1 to 1.
static inline float random_unit(uint64_t *state) {
  return (float)(sampling_mix(*state += 0x9E3779B97F4A7C15ULL) >> 40) * 0x1p-23F - 1;
}
static inline int random_below(uint64_t *state, int limit) {
  return (int)(sampling_mix(*state += 0x9E3779B97F4A7C15ULL) % (uint64_t)limit);
}
// Entry `column` of a row whose every 32 values reach 127, so that any scale for them is exact.
float random_integer(uint64_t *state, int row, int column);

enum { MAX_TENSORS = 56, MAX_SCRIPT_STEPS = 8, MAX_SCRIPT_SEQUENCES = 160 };

typedef struct {
  float *values;
  int rows, columns;  // a vector has no rows
  DType type;
  Int4Group *groups;  // what a 4-bit matrix's values were made from
} CaseTensor;

// A case's weights, already rounded, and its fused plan as the reference reads it.
typedef struct {
  const OpCase *spec;
  DType weight_type;
  uint64_t random;
  CaseTensor tensors[MAX_TENSORS];
  int tensor_count;
  const float *frequencies;  // of RoPE, or NULL
  Plan plan;
} Fixture;

void fixture_open(Fixture *fixture, const OpCase *spec, DType weight_type, int context);
void fixture_close(Fixture *fixture);
// Loads the weights, and makes the same plan over them.
bool fixture_upload(Plan *out, const Fixture *fixture, Backend *backend, Error *error);
// plan_expand, less the stages that the case leaves out.
void fixture_expand(Plan *out, const OpCase *spec, const Plan *plan, bool linear, bool attention);

typedef struct {
  Batch batch;
  BatchSequence sequences[MAX_SCRIPT_SEQUENCES];
  int32_t *tokens;
  BatchOutput *outputs;
  uint32_t *masks;       // [sequences, mask_words]
  TokenResult *results;  // where a back end's answers go
  TopToken *tops;
} ScriptStep;

typedef struct {
  const char *text;
  int text_length, step_count, sequence_count, max_rows, context;
  int pages;  // two more than the sequences use
  ScriptStep steps[MAX_SCRIPT_STEPS];
  int starts[MAX_SCRIPT_SEQUENCES], ends[MAX_SCRIPT_SEQUENCES];  // positions
  int32_t *page_lists[MAX_SCRIPT_SEQUENCES];
  int32_t *page_order;
} Script;

// Reads the script at *text and moves past it. NULL at the end.
Script *script_next(const char **text, const OpCase *spec);
void script_free(Script *script);

static inline int case_sampleable(const OpCase *spec) { return spec->vocabulary - 5; }
