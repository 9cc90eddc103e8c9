// A model's weights before they are loaded, as rows of floats. A Source is one tensor, from a checkpoint or
// from a hash. A Join is one weight of the forward pass: its sources, reordered by their row maps.
#pragma once

#include "loaders/checkpoint/packed.h"
#include "models/family.h"

// What an adapter adds to a matrix as it is read: left x right. It owns its arrays.
typedef struct {
  int rank;      // 0 for none
  float *left;   // [rows, rank], with the adapter's scale
  float *right;  // [rank, columns]
  float *norms;  // [rows]: DoRA then scales each row to this length; or NULL
} Update;

typedef struct {
  const TensorSpec *spec;
  int layer;             // or -1
  char name[64];         // such as "h.3.mlp.c_fc.weight", whatever prefixes the checkpoint adds
  int rows, columns;     // [out, in], and fewer than 2^31 elements; a vector is one row
  const Tensor *tensor;  // with neither this nor a seed it is all zeros
  bool transposed;       // the tensor is [columns, rows]
  uint32_t seed;         // not 0 for random values
  DType random_type;     // f32 or bf16, which holds them exactly
  Update update;
} Source;

static inline bool source_exists(const Source *source) { return source->tensor || source->seed; }
static inline bool source_is_vector(const Source *source) { return source->spec->rows == EXTENT_ONE; }
static inline size_t source_elements(const Source *source) { return (size_t)source->rows * source->columns; }
static inline DType source_dtype(const Source *source) {
  return source->tensor ? source->tensor->type : source->seed ? source->random_type : DTYPE_F32;
}

// Writes `count` rows from `first` to out [count, columns]. Any number of threads may read at once.
void source_read(const Source *source, int first, int count, float *out);

// One element of a vector.
float source_element(const Source *source, int index);

// Gives back the file's pages that reading brought into memory.
void source_release(const Source *source);

// Frees the update's arrays. The source must not be read afterwards.
void source_free_update(Source *source);

// Fills the error for a source that holds a NaN or an infinity.
void source_report_not_finite(const Source *source, Error *error);

// The joined weight never exists in memory as a whole.
typedef struct {
  const Source *parts;
  int count;
  int outputs;  // a matrix's rows or a vector's elements, of all parts
  const ModelConfig *config;
} Join;

// The weight that starts at `sources`, a list with `available` entries. Only reading needs `config`.
Join join_at(const Source *sources, size_t available, const ModelConfig *config);
size_t join_elements(const Join *join);

// The tensor that an output comes from, and which of its outputs that is.
typedef struct {
  const Source *part;
  int index;
} Origin;
Origin join_origin(const Join *join, int output);

// As source_read, for a matrix.
void join_read_rows(const Join *join, int first, int count, float *out);
// Writes join_elements values.
void join_read_all(const Join *join, float *out);
