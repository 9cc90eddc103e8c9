// The time from an arbitrary start, never going back, and the ordering of what it measures.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static inline int64_t nanoseconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline double seconds_now(void) { return 1e-9 * (double)nanoseconds_now(); }

static inline int compare_numbers(const void *left, const void *right) {
  const double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

// Least first.
static inline void sort_numbers(double *values, size_t count) {
  qsort(values, count, sizeof *values, compare_numbers);
}
