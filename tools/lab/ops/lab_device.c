#include "tools/lab/ops/lab_device.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/memory.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tools/lab/ops/lab_kernels.h"

bool lab_open(Lab *lab, const char *device, int threads, const Notices *notices, Error *error) {
  *lab = (Lab){.pool = pool_open(threads, error), .device = "cpu"};
  if (!lab->pool) return false;
  const bool automatic = strcmp(device, "auto") == 0;
  if (strcmp(device, "cpu") != 0) {
    const char *colon = strchr(device, ':');
    const CudaConfig config = {.device = colon ? (int)strtol(colon + 1, NULL, 10) : 0};
    lab->backend = cuda_backend_open(&config, lab->pool, error);
    if (lab->backend) (void)snprintf(lab->device, sizeof lab->device, "cuda:%d", config.device);
    if (lab->backend || !automatic) return lab->backend != NULL;
    notice(notices, "device auto chose the CPU: %s", error->message);
  }
  lab->backend = cpu_backend_open(lab->pool, CPU_ISA_BEST, error);
  return lab->backend != NULL;
}

void lab_close(Lab *lab) {
  if (lab->backend) lab->backend->close(lab->backend);
  pool_close(lab->pool);
  *lab = (Lab){0};
}

static double clock_work(Work work, int calls) {
  const double start = seconds_now();
  work.run(work.context, calls);
  return seconds_now() - start;
}

enum { CHUNK_BYTES = 1 << 20, LINE_BYTES = 64, LEAST_EVICTING_CHUNKS = 64, MOST_EVICTING_CHUNKS = 1024 };

static void touch_chunk(void *context, int chunk, int worker) {
  (void)worker;
  volatile char *bytes = (char *)context + (size_t)chunk * CHUNK_BYTES;
  for (int i = 0; i < CHUNK_BYTES; i += LINE_BYTES) (void)bytes[i];
}

static bool sample_cpu(double *seconds, int *calls, Pool *pool, Work work, const TimingOptions *options,
                       Error *error) {
  const int twice_the_cache = (int)(2 * sysconf(_SC_LEVEL3_CACHE_SIZE) / CHUNK_BYTES);
  const int chunks =
      options->cold ? min_int(max_int(twice_the_cache, LEAST_EVICTING_CHUNKS), MOST_EVICTING_CHUNKS) : 0;
  char *other = allocate_aligned(chunks, CHUNK_BYTES, error);
  if (!other) return false;
  memset(other, 1, (size_t)chunks * CHUNK_BYTES);  // untouched pages would all be one page
  const double once = fmax(clock_work(work, 1), 1e-7);
  *calls = options->cold ? 1 : (int)fmin(fmax(options->sample_seconds / once, 1), INT32_MAX);
  for (int i = 0; i < options->samples; i++) {
    if (chunks) pool_run(pool, chunks, touch_chunk, other);
    seconds[i] = clock_work(work, *calls) / *calls;
  }
  free(other);
  return true;
}

bool time_work(Timing *timing, const Lab *lab, Work work, const TimingOptions *options, Error *error) {
  const int count = options->samples;
  int calls = 0;
  double *seconds = allocate(count, sizeof *seconds, error);
  const bool sampled =
      seconds && (lab->backend->is_gpu ? lab_cuda_sample(seconds, &calls, lab->backend, work, options, error)
                                       : sample_cpu(seconds, &calls, lab->pool, work, options, error));
  if (sampled) {
    sort_numbers(seconds, count);
    *timing =
        (Timing){(seconds[(count - 1) / 2] + seconds[count / 2]) / 2, seconds[0], seconds[count - 1], calls};
  }
  free(seconds);
  return sampled;
}

typedef struct {
  Runner *runner;
  const Batch *batch;
  Error *error;
  bool failed;
} StepLoop;

bool run_step(Runner *runner, const Batch *batch, Error *error) {
  return runner->submit(runner, batch, error) && runner->collect(runner, NULL, NULL, error);
}

static void repeat_step(void *context, int calls) {
  StepLoop *loop = context;
  if (loop->runner->replay) {
    loop->runner->replay(loop->runner, calls);
  } else {
    for (int i = 0; i < calls && !loop->failed; i++)
      loop->failed = !run_step(loop->runner, loop->batch, loop->error);
  }
}

// A replay that failed to launch shows in the step after it.
bool time_step(Timing *timing, const Lab *lab, Runner *runner, const Batch *batch,
               const TimingOptions *options, Error *error) {
  StepLoop loop = {runner, batch, error, false};
  return run_step(runner, batch, error) &&
         time_work(timing, lab, (Work){repeat_step, &loop, runner->stream}, options, error) && !loop.failed &&
         (!runner->replay || run_step(runner, batch, error));
}
