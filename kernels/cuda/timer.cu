#include "kernels/cuda/timer.cuh"

#include <nvtx3/nvToolsExt.h>

#include <cstdlib>
#include <cstring>

extern "C" {
#include "kernels/kernel_log.h"
}

struct TimedCall {
  const char *symbol;
  size_t stage;
  int rows;
  cudaEvent_t start, end;
};

struct TimedStep {
  TimedCall *calls;
  size_t count, made, capacity;  // the first `made` have their events
};

constexpr int ORIGINS = MAX_STEPS_IN_FLIGHT + 1;
constexpr size_t GATED_CALLS = 256;  // a stream holds only so many commands before a launch blocks

struct KernelTimer {
  KernelLog *log;
  size_t stage;  // in hand
  int rows;
  TimedStep steps[MAX_STEPS_IN_FLIGHT];
  uint32_t begun, read;  // steps
  // Elapsed times are floats, so each step is timed from an event of its own, and that from the one before.
  cudaEvent_t origins[ORIGINS];
  int64_t origin_ns;        // of the last step read
  volatile uint32_t *gate;  // pinned: the number of steps that may run

  TimedStep &newest() { return steps[(begun - 1) % MAX_STEPS_IN_FLIGHT]; }
};

// Holds a step back while the host queues it, for a limited time. The GPU would otherwise wait for each
// launch, and that wait would count as the kernel's.
__global__ void gate_kernel(const volatile uint32_t *gate, uint32_t step) {
  for (int reads = 0; reads < 20000 && *gate < step;) reads++;
}

bool timer_open(KernelTimer **opened, Stream &stream, KernelLog *log, Error *error) {
  KernelTimer *timer = *opened = static_cast<KernelTimer *>(allocate(1, sizeof(KernelTimer), error));
  if (!timer) return false;
  timer->log = log;
  void *gate = nullptr;
  stream.note(cudaHostAlloc(&gate, sizeof(uint32_t), cudaHostAllocMapped));
  timer->gate = static_cast<uint32_t *>(gate);
  if (gate) *timer->gate = 0;
  for (cudaEvent_t &origin : timer->origins) stream.note(cudaEventCreate(&origin));
  stream.note(cudaEventRecord(timer->origins[0], stream.handle));
  stream.note(cudaStreamSynchronize(stream.handle));
  timer->origin_ns = nanoseconds_now();
  return cuda_ok(stream.status, "preparing the profile", error);
}

void timer_close(KernelTimer *timer) {
  if (!timer) return;
  const auto destroy = [](cudaEvent_t event) {
    if (event) cudaEventDestroy(event);
  };
  for (const TimedStep &step : timer->steps) {
    for (size_t i = 0; i < step.made; i++) destroy(step.calls[i].start), destroy(step.calls[i].end);
    free(step.calls);
  }
  for (cudaEvent_t origin : timer->origins) destroy(origin);
  cudaFreeHost(const_cast<uint32_t *>(timer->gate));
  free(timer);
}

void timer_begin_step(KernelTimer &timer, Stream &stream) {
  launch(stream, gate_kernel, {dim3(1), 1}, timer.gate, ++timer.begun);
  stream.launches--;
  stream.note(cudaEventRecord(timer.origins[timer.begun % ORIGINS], stream.handle));
  timer.newest().count = 0;
  stream.timer = &timer;
}

void timer_end_step(Stream &stream) {
  *stream.timer->gate = stream.timer->begun;
  stream.timer = nullptr;
}

// It also loads the kernel, if this is its first use, so that the call's time leaves that out.
static const char *symbol_of(const void *kernel) {
  const char *symbol = kernel ? "kernel" : "cublas";
  cudaFuncAttributes attributes = {};
  if (!kernel || cudaFuncGetAttributes(&attributes, kernel) != cudaSuccess) return symbol;
#if CUDART_VERSION >= 12030
  if (const char *name = nullptr; cudaFuncGetName(&name, kernel) == cudaSuccess) symbol = name;
#endif
  return symbol;
}

void timer_start(Stream &stream, const void *kernel) {
  KernelTimer &timer = *stream.timer;
  TimedStep &step = timer.newest();
  if (!grow_array(&step.calls, &step.capacity, step.count + 1, sizeof(TimedCall), &timer.log->error))
    return stream.note(cudaErrorMemoryAllocation);
  TimedCall &call = step.calls[step.count++];
  if (step.count > step.made) {
    call = {};
    stream.note(cudaEventCreate(&call.start));
    stream.note(cudaEventCreate(&call.end));
    step.made++;
  }
  call = {symbol_of(kernel), timer.stage, timer.rows, call.start, call.end};
  stream.note(cudaEventRecord(call.start, stream.handle));
}

void timer_stop(Stream &stream) {
  const TimedStep &step = stream.timer->newest();
  if (stream.status == cudaSuccess)
    stream.note(cudaEventRecord(step.calls[step.count - 1].end, stream.handle));
  if (step.count == GATED_CALLS) *stream.timer->gate = stream.timer->begun;
}

// "_Z13skinny_kernelI6__half..." gives "skinny_kernel": the last of the names that lead a mangled symbol.
static void plain_name(char *out, size_t size, const char *symbol) {
  const char *name = symbol, *next = strncmp(symbol, "_Z", 2) == 0 ? strpbrk(symbol, "123456789") : nullptr;
  size_t length = strlen(symbol);
  for (char *end = nullptr; next && *next >= '1' && *next <= '9';
       next = symbol[2] == 'N' ? name + length : nullptr) {
    const size_t stated = strtoul(next, &end, 10);
    name = end;
    length = strnlen(name, stated);
  }
  snprintf(out, size, "%.*s", static_cast<int>(length), name);
}

static int64_t elapsed_ns(Stream &stream, cudaEvent_t from, cudaEvent_t to) {
  float milliseconds = 0;
  stream.note(cudaEventElapsedTime(&milliseconds, from, to));
  return static_cast<int64_t>(milliseconds * 1e6 + 0.5);
}

void timer_read_step(KernelTimer &timer, Stream &stream) {
  const TimedStep &step = timer.steps[timer.read % MAX_STEPS_IN_FLIGHT];
  cudaEvent_t previous = timer.origins[timer.read % ORIGINS], origin = timer.origins[++timer.read % ORIGINS];
  timer.origin_ns += elapsed_ns(stream, previous, origin);
  for (const TimedCall *call = step.calls; call < step.calls + step.count; call++) {
    char name[sizeof KernelCall{}.kernel];
    plain_name(name, sizeof name, call->symbol);
    kernel_log_add(timer.log, name, call->stage, call->rows,
                   timer.origin_ns + elapsed_ns(stream, origin, call->start),
                   timer.origin_ns + elapsed_ns(stream, origin, call->end));
  }
}

NamedRange::NamedRange(const char *name) { nvtxRangePushA(name); }
NamedRange::~NamedRange() { nvtxRangePop(); }

StageRange::StageRange(Stream &stream, const Plan &plan, size_t stage, int rows)
    : NamedRange(stage_name(&plan.stages[stage])) {
  if (stream.timer) stream.timer->stage = stage, stream.timer->rows = rows;
}
