// Profiling on the GPU: a pair of events around each kernel, and NVTX ranges.
#pragma once

#include "kernels/cuda/launch.cuh"

// `*timer` needs closing after a failure too.
bool timer_open(KernelTimer **timer, Queue &queue, KernelLog *log, Error *error);
void timer_close(KernelTimer *timer);

// Launches between these two are timed.
void timer_begin_step(KernelTimer &timer, Queue &queue);
void timer_end_step(Queue &queue);

// Adds the oldest step, which has run, to the log.
void timer_read_step(KernelTimer &timer, Queue &queue);

// Names the launches of its lifetime for Nsight. Without a tool attached, that is one untaken branch.
struct NamedRange {
  explicit NamedRange(const char *name);
  NamedRange(const NamedRange &) = delete;
  ~NamedRange();
};

// And tells the timer whose they are.
struct StageRange : NamedRange {
  StageRange(Queue &queue, const Plan &plan, size_t stage, int rows);
};
