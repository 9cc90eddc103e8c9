// The clock, and ordering what it measures. Inline, since the lab's libraries are also linked without the
// program.
#pragma once

#include <stdlib.h>
#include <time.h>

// From an arbitrary start, and never going back.
static inline double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline int compare_numbers(const void *left, const void *right) {
  const double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

// Least first.
static inline void sort_numbers(double *values, size_t count) {
  qsort(values, count, sizeof *values, compare_numbers);
}
