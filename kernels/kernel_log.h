// Where a runner that is being profiled notes its kernel calls.
#pragma once

#include <stdio.h>

#include "engine/base/clock.h"
#include "engine/base/memory.h"

typedef struct {
  char kernel[48];
  size_t stage;  // of the runner's plan
  int rows;
  int64_t start_ns, duration_ns;  // by nanoseconds_now
} KernelCall;

// A step's calls are there, in order, once it is collected. The log's owner empties it after each step.
typedef struct KernelLog {
  KernelCall *calls;
  size_t count, capacity;
  Error error;  // once a call could not be added
} KernelLog;

static inline void kernel_log_add(KernelLog *log, const char *kernel, size_t stage, int rows,
                                  int64_t start_ns, int64_t end_ns) {
  if (!grow_array(&log->calls, &log->capacity, log->count + 1, sizeof *log->calls, &log->error)) return;
  KernelCall call = {"", stage, rows, start_ns, end_ns - start_ns};
  snprintf(call.kernel, sizeof call.kernel, "%s", kernel);
  log->calls[log->count++] = call;
}
