// A persistent pool of threads, for CPU kernels and for converting weights at load.
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

typedef struct Pool Pool;

// `worker` is below pool_threads(), and no two running tasks share one: it indexes per-thread scratch.
typedef void PoolTask(void *context, int task, int worker);

// `threads` counts the caller. With 0 it is the cores that affinity and the cgroup quota allow.
Pool *pool_open(int threads, Error *error);
void pool_close(Pool *pool);
int pool_threads(const Pool *pool);

// Runs tasks 0 to count - 1 in any order and returns when all are done. Callers on several threads take
// turns.
void pool_run(Pool *pool, int count, PoolTask *task, void *context);

// What a job will read: task t takes `bytes` from start + t * bytes + s * stride, for each stream s.
typedef struct {
  const char *start;
  size_t bytes, stride;
  int streams, tasks;
} PoolReads;

// Advice on a later job. Threads that would otherwise wait fetch the start of their share of it into their
// caches, so that memory stays busy between jobs. The memory may be freed at any time.
void pool_expect(Pool *pool, PoolReads reads);
