// Each worker starts on its own stretch of a job's tasks, since neighbours share data, and then helps with
// the others' one task at a time. A job ends when its tasks have, not when every thread has seen it, so a
// thread that the host has taken away delays only the task that it holds.
#include "engine/base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/cgroup.h"
#include "engine/base/memory.h"

// A waiter polls for a few hundred microseconds, which spans the gaps within a decode step, then sleeps. It
// yields between rounds, so that with more threads than cores those that hold tasks get to run.
enum { SPIN_ROUNDS = 256, POLLS_PER_ROUND = 32, MAX_THREADS = 1024 };
enum { FETCH_BYTES = 256 << 10 };  // by a waiter, for one job: half of a small second-level cache

// `end`, `task` and `context` are read only after claiming a task, which keeps their job from ending.
typedef struct {
  _Alignas(64) atomic_int unclaimed;  // the last ones of this worker's stretch
  int end;
  PoolTask *task;
  void *context;
  Pool *pool;
  pthread_t thread;
  int index;

  _Alignas(64) unsigned advice;  // the last that it saw, and
  size_t fetched;                // how far it has got in each stream
} Worker;

struct Pool {
  _Alignas(64) atomic_int unfinished;
  atomic_int finish_sleepers;

  _Alignas(64) atomic_bool closing;
  int threads;
  Worker *workers;  // [threads]; the first is the caller, and has no thread

  // A PoolReads. A waiter may see a mixture of two, and then only prefetches in vain.
  _Alignas(64) atomic_uint advice;  // counts them
  _Atomic(const char *) start;
  atomic_size_t bytes, stride;
  atomic_int streams, tasks;

  _Alignas(64) atomic_int idle_sleepers;
  pthread_mutex_t turn, sleep;
  pthread_cond_t job_posted, job_finished;
};

static int allowed_cores(void) {
  cpu_set_t set;
  const bool known = sched_getaffinity(0, sizeof set, &set) == 0;
  const int cores = known ? CPU_COUNT(&set) : (int)sysconf(_SC_NPROCESSORS_ONLN);
  return max_int(1, min_int(min_int(cores, cgroup_cores("")), MAX_THREADS));
}

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

// Where a worker's stretch of `count` tasks starts. The caller has other duties, so its own is a shorter one.
static int stretch_start(const Pool *pool, int worker, int count) {
  return (int)((int64_t)count * worker / pool->threads);
}

// One more line of each stream. False if there is none to fetch.
static bool fetch_ahead(Worker *worker) {
  const Pool *pool = worker->pool;
  const unsigned advice = pool->advice;
  if (advice != worker->advice) worker->fetched = 0;
  worker->advice = advice;
  if (advice == 0) return false;
  const size_t streams = pool->streams, bytes = pool->bytes, stride = pool->stride;
  const size_t at = stretch_start(pool, worker->index, pool->tasks) * bytes + worker->fetched;
  if (at >= stretch_start(pool, worker->index + 1, pool->tasks) * bytes ||
      worker->fetched * streams >= FETCH_BYTES)
    return false;
  for (size_t i = 0; i < streams; i++) __builtin_prefetch(pool->start + i * stride + at, 0, 2);
  worker->fetched += 64;
  return true;
}

void pool_expect(Pool *pool, PoolReads reads) {
  atomic_store_explicit(&pool->start, reads.start, memory_order_relaxed);
  atomic_store_explicit(&pool->bytes, reads.bytes, memory_order_relaxed);
  atomic_store_explicit(&pool->stride, reads.stride, memory_order_relaxed);
  atomic_store_explicit(&pool->streams, reads.streams, memory_order_relaxed);
  atomic_store_explicit(&pool->tasks, reads.tasks, memory_order_relaxed);
  pool->advice++;
}

static bool has_work(Worker *worker) { return worker->unclaimed > 0 || worker->pool->closing; }
static bool is_finished(Worker *worker) { return worker->pool->unfinished == 0; }

static void wait_until(Worker *worker, bool (*ready)(Worker *), pthread_cond_t *change,
                       atomic_int *sleepers) {
  Pool *pool = worker->pool;
  for (int round = 0; round < SPIN_ROUNDS; round++) {
    for (int poll = 0; poll < POLLS_PER_ROUND; poll++) {
      if (ready(worker)) return;
      if (!fetch_ahead(worker)) relax();
    }
    sched_yield();
  }
  pthread_mutex_lock(&pool->sleep);
  ++*sleepers;  // before the last look: wake() either sees this, or made its change before that look
  while (!ready(worker)) pthread_cond_wait(change, &pool->sleep);
  --*sleepers;
  pthread_mutex_unlock(&pool->sleep);
}

static void wake(Pool *pool, pthread_cond_t *change, atomic_int *sleepers) {
  if (atomic_fetch_add(sleepers, 0) == 0) return;  // a write, which orders it after the change
  pthread_mutex_lock(&pool->sleep);
  pthread_cond_broadcast(change);
  pthread_mutex_unlock(&pool->sleep);
}

static void run_stretch(Pool *pool, Worker *owner, int worker) {
  int done = 0;
  for (int left = 0; owner->unclaimed > 0 && (left = atomic_fetch_sub(&owner->unclaimed, 1)) > 0; done++)
    owner->task(owner->context, owner->end - left, worker);
  if (done > 0 && atomic_fetch_sub(&pool->unfinished, done) == done)
    wake(pool, &pool->job_finished, &pool->finish_sleepers);
}

static void run_tasks(Pool *pool, int worker) {
  for (int i = 0; i < pool->threads; i++)
    run_stretch(pool, &pool->workers[(worker + i) % pool->threads], worker);
}

static void *work(void *argument) {
  Worker *worker = argument;
  Pool *pool = worker->pool;
  for (;;) {
    wait_until(worker, has_work, &pool->job_posted, &pool->idle_sleepers);
    if (pool->closing) return NULL;
    run_tasks(pool, worker->index);
  }
}

static bool start_workers(Pool *pool, int threads, Error *error) {
  pool->workers = allocate_aligned(threads, sizeof *pool->workers, error);
  if (!pool->workers) return false;
  pool->workers[0] = (Worker){.pool = pool};
  for (; pool->threads < threads; pool->threads++) {
    Worker *worker = &pool->workers[pool->threads];
    *worker = (Worker){.pool = pool, .index = pool->threads};
    if (pthread_create(&worker->thread, NULL, work, worker) != 0)
      return FAIL(error, ERROR_MEMORY, "could start only %d of %d threads; ask for fewer", pool->threads,
                  threads);
  }
  return true;
}

Pool *pool_open(int threads, Error *error) {
  if (threads < 0 || threads > MAX_THREADS) {
    error_set(error, ERROR_USAGE, "threads is %d; give 1 to %d, or 0 for every core", threads, MAX_THREADS);
    return NULL;
  }
  Pool *pool = allocate_aligned(1, sizeof *pool, error);
  if (!pool) return NULL;
  *pool = (Pool){.threads = 1,
                 .turn = PTHREAD_MUTEX_INITIALIZER,
                 .sleep = PTHREAD_MUTEX_INITIALIZER,
                 .job_posted = PTHREAD_COND_INITIALIZER,
                 .job_finished = PTHREAD_COND_INITIALIZER};
  if (start_workers(pool, threads ? threads : allowed_cores(), error)) return pool;
  pool_close(pool);
  return NULL;
}

void pool_close(Pool *pool) {
  if (!pool) return;
  pool->closing = true;
  wake(pool, &pool->job_posted, &pool->idle_sleepers);
  for (int i = 1; i < pool->threads; i++) pthread_join(pool->workers[i].thread, NULL);
  pthread_cond_destroy(&pool->job_posted);
  pthread_cond_destroy(&pool->job_finished);
  pthread_mutex_destroy(&pool->sleep);
  pthread_mutex_destroy(&pool->turn);
  free(pool->workers);
  free(pool);
}

int pool_threads(const Pool *pool) { return pool->threads; }

void pool_run(Pool *pool, int count, PoolTask *task, void *context) {
  pthread_mutex_lock(&pool->turn);
  if (count <= 1 || pool->threads == 1) {
    for (int i = 0; i < count; i++) task(context, i, 0);
  } else {
    pool->unfinished = count;
    for (int i = 0; i < pool->threads; i++) {
      Worker *worker = &pool->workers[i];
      worker->end = stretch_start(pool, i + 1, count);
      const int share = worker->end - stretch_start(pool, i, count);
      worker->task = task;
      worker->context = context;
      atomic_store_explicit(&worker->unclaimed, share, memory_order_release);
    }
    wake(pool, &pool->job_posted, &pool->idle_sleepers);
    run_tasks(pool, 0);
    wait_until(pool->workers, is_finished, &pool->job_finished, &pool->finish_sleepers);
  }
  pthread_mutex_unlock(&pool->turn);
}
