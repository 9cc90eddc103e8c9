// One of a model's weights before it is loaded: rows of floats, from a checkpoint or from a hash.
#pragma once

#include "loaders/checkpoint/safetensors.h"
#include "models/family.h"

typedef struct {
  const TensorSpec *spec;
  int layer;             // or -1
  char name[64];         // such as "h.3.mlp.c_fc.weight", whatever prefixes the checkpoint adds
  int rows, columns;     // [out, in], and fewer than 2^31 elements; a vector is one row
  const Tensor *tensor;  // with neither this nor a seed it is all zeros
  bool transposed;       // the tensor is [columns, rows]
  uint32_t seed;         // not 0 for random values
  DType random_type;     // f32 or bf16, which holds them exactly
} Source;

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

// Fills the error for a source that holds a NaN or an infinity.
void source_report_not_finite(const Source *source, Error *error);
