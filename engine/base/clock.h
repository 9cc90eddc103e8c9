// The time from an arbitrary start, never going back.
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t nanoseconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline double seconds_now(void) { return 1e-9 * (double)nanoseconds_now(); }
