// One weight of the forward pass, read from the one or more tensors that it is made of, in their Order. The
// joined weight never exists in memory as a whole.
#pragma once

#include "models/load/rows.h"

typedef struct {
  const Source *parts;
  int count;
  int outputs;  // a matrix's rows or a vector's elements, of all parts
  int head_size;
} Join;

// The weight that starts at `sources`, a list with `available` entries.
Join join_at(const Source *sources, size_t available, int head_size);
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
