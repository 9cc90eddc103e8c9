// What the arguments of `mini-infer ops` ask for. All of it is checked before anything runs.
#pragma once

#include "tools/common/arguments.h"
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
