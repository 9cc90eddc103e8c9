// Checks every kind of stage on any back end against the reference, through the back-end interface alone.
#pragma once

#include <stdio.h>

#include "engine/base/pool.h"
#include "kernels/backend.h"

typedef struct {
  const char *label;  // for messages
  Backend *backend;   // keeps the weights of every case until it closes
  GemmChoice gemm;
  bool graphs, overlap;
} OpTarget;

typedef enum {
  OP_SIZE_SMALL,  // a few million multiply-adds a batch, for emulators and sanitizers
  OP_SIZE_LARGE,  // those, and GPT-2's real shapes, 2,048 rows and long contexts
} OpSize;

typedef struct {
  OpSize size;
  // NULL, or words that must all occur in a case's name, such as "qkv /f16+int8/ /fused". A name reads
  // "qkv:w64:m128:h2-2x32:v0/f16+int8/fused": width, MLP width, heads and vocabulary, types, form.
  const char *filter;
  Pool *pool;    // runs the reference
  FILE *log;     // takes each failure, or NULL
  bool verbose;  // also name each batch before it runs, to find a crash
} OpOptions;

typedef struct {
  int batches, failures;
  double worst;  // the largest error that passed, as a share of its tolerance
} OpTally;

// Goes on after a failure. The targets, all GPUs or all CPUs, share each run of the reference. Neighbours
// with the same back end share weights too, and only the first of them runs cases that no switch of theirs
// affects.
OpTally op_check(const OpTarget *targets, int target_count, const OpOptions *options);
