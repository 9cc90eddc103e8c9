// The work and scratch memory that one job on a grammar may take. The first failure sticks: after it nothing
// more is granted, and results mean nothing, so a job checks once, at its end.
#pragma once

#include <stdint.h>

#include "engine/base/memory.h"

// Start from {.steps = ...}.
typedef struct {
  int64_t steps;  // left, each of a few nanoseconds
  Error error;
  struct Block *blocks;
} Budget;

static inline bool budget_failed(const Budget *budget) { return budget->error.kind != ERROR_NONE; }

__attribute__((format(printf, 3, 4))) void budget_fail(Budget *budget, ErrorKind kind, const char *format,
                                                       ...);
bool budget_spend(Budget *budget, size_t steps);

// Zeroed items, which cost steps too, and live until budget_close; or NULL.
void *budget_allocate(Budget *budget, size_t count, size_t item_bytes);

// Makes room for one more item in such an array of `count`, whose pointer is at `items_address`.
bool budget_extend(Budget *budget, void *items_address, int count, size_t item_bytes);
#define APPEND(budget, items, count, ...) \
  (void)(budget_extend(budget, &(items), count, sizeof *(items)) && ((items)[(count)++] = __VA_ARGS__, true))

void budget_close(Budget *budget);
