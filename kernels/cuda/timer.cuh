// Profiling on the GPU: a pair of events around each kernel, and NVTX ranges.
#pragma once

#include "kernels/cuda/launch.cuh"

// `*timer` needs closing after a failure too.
bool timer_open(KernelTimer **timer, Stream &stream, KernelLog *log, Error *error);
void timer_close(KernelTimer *timer);

// Launches between these two are timed.
void timer_begin_step(KernelTimer &timer, Stream &stream);
void timer_end_step(Stream &stream);

// Adds the oldest step, which has run, to the log.
void timer_read_step(KernelTimer &timer, Stream &stream);

// Names the launches of its lifetime for Nsight. Without a tool attached, that is one untaken branch.
struct NamedRange {
  explicit NamedRange(const char *name);
  NamedRange(const NamedRange &) = delete;
  ~NamedRange();
};

// And tells the timer whose they are.
struct StageRange : NamedRange {
  StageRange(Stream &stream, const Plan &plan, size_t stage, int rows);
};
