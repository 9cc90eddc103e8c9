// What `mini-infer ops` is asked for, all of which is checked before anything runs, and what it found.
#pragma once

#include "tools/lab/commands.h"
#include "tools/lab/ops/ops.h"

// An op at one size and in one form, whose variants are compared.
typedef struct {
  Trial trial;        // all but its variant and type
  unsigned variants;  // a bit for each
} Comparison;

typedef struct {
  Comparison *items;
  size_t count, capacity;
  size_t timed_count;  // of those that are not `int8_op`
} Comparisons;

// The comparison of INT8 schemes, which has sizes like an op but no kernel.
extern const Op int8_op;

// Ends the program on wrong usage. Free `items`.
Comparisons read_comparisons(const Arguments *arguments);

// One variant's line.
typedef struct {
  Trial trial;
  Measurement measured;
  Error error;                                          // why it did not run, unless its kind is ERROR_NONE
  double roof_bytes_per_second, roof_flops_per_second;  // 0 unless it was timed
  double speedup;                                       // over `baseline`, the first variant that was timed
  double difference;  // the largest, anywhere in the output, from the variant `compared_with`
  const char *baseline, *compared_with;  // or NULL
} OpResult;

typedef struct {
  OpResult *items;
  size_t count;
} OpResults;

// Such as "gemm 256x256x256 nt, fused bias".
void add_trial_title(TextBuffer *out, const Trial *trial);

void add_results_table(TextBuffer *out, const OpResults *results);
void emit_results(TextBuffer *json, const OpResults *results);
