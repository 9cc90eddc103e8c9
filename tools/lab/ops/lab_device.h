// The device that a lab command works on, and timing things on it.
#pragma once

#include "engine/base/pool.h"
#include "kernels/backend.h"

typedef struct {
  Pool *pool;
  Backend *backend;
  char device[24];  // "cpu" or "cuda:N"
} Lab;

// `device` is auto, cpu, cuda or cuda:N, and `threads` is as for pool_open. Close it after a failure too.
bool lab_open(Lab *lab, const char *device, int threads, const Notices *notices, Error *error);
void lab_close(Lab *lab);

// Something to time. On a GPU `run` only queues on `stream`, since it is captured as a graph.
typedef struct {
  void (*run)(void *context, int calls);
  void *context;
  void *stream;
} Work;

typedef struct {
  int samples;            // at least 1
  double sample_seconds;  // a warm sample is the mean of as many calls as fill this time
  bool cold;              // a sample is one call, after the caches were filled with other data
} TimingOptions;

// Seconds a call, over the samples.
typedef struct {
  double median, least, most;
  int calls;  // in a sample
} Timing;

// Warms up first. A GPU is timed by events, and the CPU by the clock.
bool time_work(Timing *timing, const Lab *lab, Work work, const TimingOptions *options, Error *error);

// For a batch that has no outputs. The second runs it, and then times that step's kernels.
bool run_step(Runner *runner, const Batch *batch, Error *error);
bool time_step(Timing *timing, const Lab *lab, Runner *runner, const Batch *batch,
               const TimingOptions *options, Error *error);
