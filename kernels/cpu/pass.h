// What the runner and each instruction set's kernels share: the layouts of weights and pages, and one pass of
// a stage over a batch.
#pragma once

#include "engine/base/memory.h"
#include "kernels/cpu/cpu_backend.h"

enum {
  GROUP = 64,            // rows of a matrix that one task multiplies by; a matrix is padded to whole groups
  COLUMN_MULTIPLE = 32,  // and to this many columns, with zeros
  RUN_TILES = 4,         // tiles of query rows that one task of attention takes
  SPAN_TOKENS = 512,     // of a context, which one softmax runs over
  SHARED_ROWS = 8,       // at most, in a step whose spans go to different threads
};

typedef struct Pass Pass;

typedef struct {
  const char *(*gemm_name)(DType type, int rows, bool fine);
  size_t (*packed_bytes)(int rows, int columns);  // room for the inputs of a GEMM
  int (*run)(const Pass *pass);                   // returns the number of passes over data that it made
  // Of a multiple of 1,024 values, read as 4 or 8 streams, as fast as memory allows.
  float (*sum)(const float *values, size_t count, int streams);

  // A panel of a matrix is [columns / depth, panel, depth], so that each vector holds one column of several
  // rows. Depth is 1, but dot_depth for INT8, which is stored plus int8_offset. Each COLUMN_MULTIPLE columns
  // are dealt out evenly to the panel's slices, which lie apart. 4-bit codes have a depth of 8, in a word.
  int panel, slices, dot_depth, int8_offset;
  int tile_rows;
} CpuKernels;

extern const CpuKernels cpu_kernels_portable, cpu_kernels_neon, cpu_kernels_avx2, cpu_kernels_avx512,
    cpu_kernels_amx;

// One head of a page is keys [head_size, PAGE_TOKENS], then values [PAGE_TOKENS, value_stride]: both are then
// the right-hand side of a GEMM as they lie. In INT8, the keys' and the values' scales [2, PAGE_TOKENS]
// follow.
typedef struct {
  DType type;
  int value_stride;  // head_size in whole panels
  size_t key_bytes, head_bytes;
  char *heads;      // [pages, layers, kv_heads, head_bytes], so that unused pages are never touched
  int32_t *tokens;  // [pages, PAGE_TOKENS]
} CpuCache;

typedef struct {
  const BatchSequence *sequence;
  int position;
} Place;

// Consecutive entries of Pass.rows from one sequence.
typedef struct {
  int first, count;
} RowRun;

struct Pass {
  // Fixed while the runner is open.
  Pool *pool;
  PlanShape shape;
  int context;
  CpuCache cache;
  float *buffers[BUFFER_COUNT];
  char *packed;
  float *scratch;  // [threads, scratch_floats]
  size_t scratch_floats;
  float *gathered;   // [SHARED_ROWS, heads, the context's spans, gathered_floats]
  RowRun *runs;      // [max_rows]
  int32_t *sampled;  // [max_sequences]

  const Batch *batch;
  Place *places;   // [batch's rows]
  float *cos_sin;  // [batch's rows, 2, head_size]: what RoPE multiplies an element by, then its neighbour
  TokenResult *results;
  TopToken *tops;

  const Stage *stage;
  bool fine;                    // its GEMM needs more than 8 bits of the inputs
  const Matrix *next_weight;    // that a GEMM reads after this stage, in this step or the next; or NULL
  size_t widths[BUFFER_COUNT];  // of a row, in the buffers that the stage uses
  const int *rows;              // [count]: the batch's rows that the stage runs on, ascending
  int count;
  int first_output;  // the output that rows[0] is, for a stage on outputs
};

static inline float *pass_row(const Pass *pass, Buffer buffer, int index) {
  const int row = pass->stage->on_outputs && buffer != BUFFER_RESIDUAL ? index : pass->rows[index];
  return pass->buffers[buffer] + row * pass->widths[buffer];
}

static inline Place pass_place(const Pass *pass, int index) { return pass->places[pass->rows[index]]; }

static inline float *pass_cos_sin(const Pass *pass, int row) {
  return pass->cos_sin + (size_t)row * 2 * pass->shape.head_size;
}

static inline char *cached_head(const Pass *pass, int layer, int page, int kv_head) {
  const size_t head = ((size_t)page * pass->shape.layers + layer) * pass->shape.kv_heads + kv_head;
  return pass->cache.heads + head * pass->cache.head_bytes;
}

static inline float *cached_scales(const CpuCache *cache, const char *head, bool of_values) {
  return (float *)(head + cache->head_bytes) - (of_values ? PAGE_TOKENS : 2 * PAGE_TOKENS);
}

static inline int32_t *cached_token(const Pass *pass, const BatchSequence *sequence, int position) {
  return pass->cache.tokens + (size_t)sequence->pages[position / PAGE_TOKENS] * PAGE_TOKENS +
         position % PAGE_TOKENS;
}

// What a query keeps of a span: a cache line each for its largest score and its total weight, and its sums.
static inline size_t gathered_floats(const PlanShape *shape) {
  return 32 + (size_t)round_up(shape->head_size, GROUP);
}

// What a worker needs for attention (a tile's queries, sums and spans) or for sampling (two rows of logits).
static inline size_t scratch_floats_for(const PlanShape *shape, const CpuKernels *kernels) {
  const size_t attention = (3 * (size_t)kernels->tile_rows + 1) * gathered_floats(shape);
  const size_t sampling = (size_t)2 * plan_logits_stride(shape);
  return attention > sampling ? attention : sampling;
}

// Like allocate_aligned, and asks for huge pages: they fault faster and stream faster.
void *cpu_allocate(size_t count, size_t item_bytes, Error *error);

// Of COLUMN_MULTIPLE weights of one row.
static inline size_t chunk_bytes(DType type) {
  return type == DTYPE_I4 ? COLUMN_MULTIPLE / 2 : COLUMN_MULTIPLE * dtype_bytes(type);
}

static inline size_t group_bytes(DType type, int columns) {
  return (size_t)GROUP * ceil_div(columns, COLUMN_MULTIPLE) * chunk_bytes(type);
}

// A matrix is [GROUP / panel, slices, groups, a slice]. A group's slices are read side by side, and each runs
// on into the next group's, so that decode reads unbroken streams: a core gets more from several than from
// one.
static inline size_t slice_bytes(const Matrix *matrix, int panel, int slices) {
  return group_bytes(matrix->format.type, matrix->columns) / GROUP * panel / slices;
}

static inline size_t stream_bytes(const Matrix *matrix, int panel, int slices) {
  return ceil_div(matrix->rows, GROUP) * slice_bytes(matrix, panel, slices);
}

// Where the first slice of the panel that holds `row` starts.
static inline size_t panel_offset(const Matrix *matrix, int panel, int slices, int row) {
  return (size_t)(row % GROUP / panel) * slices * stream_bytes(matrix, panel, slices) +
         row / GROUP * slice_bytes(matrix, panel, slices);
}

// A 4-bit matrix's codes are followed by its words of int4_scale_and_zero, [groups, int4_groups, GROUP]. This
// is the first of `row`.
static inline uint32_t *int4_words(const Matrix *matrix, int row) {
  char *words = (char *)matrix->data + ceil_div(matrix->rows, GROUP) * group_bytes(DTYPE_I4, matrix->columns);
  return (uint32_t *)words + (size_t)(row / GROUP) * GROUP * int4_groups(matrix->columns) + row % GROUP;
}

// Rounds one token's key and value into a head of an INT8 cache.
void cpu_store_quantized(const CpuCache *cache, char *head, int token, const float *key, const float *value,
                         int size);

// Fills the data and scales of `matrix`, which have room for whole groups.
bool cpu_pack_matrix(const Matrix *matrix, const MatrixSource *source, const CpuKernels *kernels, Pool *pool,
                     Error *error);

Runner *cpu_runner_open(const CpuKernels *kernels, Pool *pool, const Plan *plan, const RunnerConfig *config,
                        Error *error);
