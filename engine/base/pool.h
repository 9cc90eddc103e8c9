// A persistent pool of threads, for CPU kernels and for converting weights at load.
#pragma once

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
