// The thread pool: every task runs once, on a worker that nothing else is using, whoever calls and whenever.
// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/pool.h"

enum { THREADS = 6, CALLERS = 3, JOBS = 1500, MAX_TASKS = 40 };

typedef struct {
  Pool *pool;
  atomic_int busy[THREADS], faults;
} Shared;

typedef struct {
  Shared *shared;
  int runs[MAX_TASKS];  // plain, so that ThreadSanitizer checks that the pool orders its tasks
} Job;

static void count_run(void *context, int task, int worker) {
  Job *job = context;
  if (worker < 0 || worker >= THREADS || job->shared->busy[worker]++ != 0) job->shared->faults++;
  job->runs[task]++;
  job->shared->busy[worker]--;
}

static void *run_jobs(void *context) {
  Shared *shared = context;
  for (int i = 0; i < JOBS; i++) {
    Job job = {.shared = shared};
    // Advice changes no result, even on memory that is gone.
    char *gone = malloc(1 << 20);
    pool_expect(shared->pool,
                (PoolReads){gone, .bytes = 1024, .stride = 1 << 17, .streams = 8, .tasks = i % MAX_TASKS});
    free(gone);
    pool_run(shared->pool, i % MAX_TASKS, count_run, &job);
    for (int task = 0; task < MAX_TASKS; task++) shared->faults += job.runs[task] != (task < i % MAX_TASKS);
  }
  return NULL;
}

static void callers_take_turns(void **state) {
  (void)state;
  Error error;
  Shared shared = {.pool = pool_open(THREADS, &error)};
  assert_non_null(shared.pool);
  pthread_t callers[CALLERS];
  for (int i = 0; i < CALLERS; i++) assert_int_equal(pthread_create(&callers[i], NULL, run_jobs, &shared), 0);
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
  assert_int_equal(shared.faults, 0);
  pool_close(shared.pool);
}

// No task ends until all have begun, and the caller's ends first, so that it has to sleep too.
static void meet(void *context, int task, int worker) {
  (void)task;
  pthread_barrier_wait(context);
  if (worker > 0) usleep(20000);
}

// A lost wake-up hangs here.
static void sleepers_are_woken(void **state) {
  (void)state;
  Error error;
  Pool *pool = pool_open(THREADS, &error);
  assert_non_null(pool);
  pthread_barrier_t barrier;
  assert_int_equal(pthread_barrier_init(&barrier, NULL, THREADS), 0);
  for (int i = 0; i < 3; i++) {
    usleep(30000);
    pool_run(pool, THREADS, meet, &barrier);
  }
  assert_int_equal(pthread_barrier_destroy(&barrier), 0);
  pool_close(pool);
}

static void size_follows_affinity(void **state) {
  (void)state;
  cpu_set_t all, one;
  assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
  Error error;
  Pool *pool = pool_open(0, &error);
  assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
  assert_non_null(pool);
  assert_int_equal(pool_threads(pool), 1);
  pool_close(pool);
  assert_null(pool_open(-1, &error));
  assert_int_equal(error.kind, ERROR_USAGE);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(callers_take_turns),
                                     cmocka_unit_test(sleepers_are_woken),
                                     cmocka_unit_test(size_follows_affinity)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
