// What `mini-infer ops` found, as tables for people and as JSON.
#pragma once

#include "tools/common/format.h"
#include "tools/lab/ops/int8.h"
#include "tools/lab/ops/ops.h"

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

// Both sum over the survey's matrices; the JSON also lists each.
void add_int8_table(TextBuffer *out, const Int8Survey *survey, const char *source);
void emit_int8(TextBuffer *json, const Int8Survey *survey, const char *source);
