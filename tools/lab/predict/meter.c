#include "tools/lab/predict/meter.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/base/memory.h"
#include "tools/common/terminal.h"
#include "tools/lab/harness/cases.h"
#include "tools/lab/predict/tiles.h"

// Inputs repeat with a prime period, so that no two rows are alike and the host knows every value.
enum { PERIOD = 1048573, CHECKED_VALUES = 4, ENERGY_TRIES = 3 };

static const TimingOptions BURST = {.samples = 3, .sample_seconds = 4e-4};
static const double LOOP_SAMPLE_SECONDS = 0.005, SETTLING_SECONDS = 0.025, LEAST_WINDOW_SECONDS = 0.08;

// The first and the last tick of the counter after `from`. A tick falls between two reads, and a read can be
// held up by the driver, so only ticks that are known to within `slack` count.
typedef struct {
  const Backend *backend;
  double from, slack;
  _Atomic double until;
  int ticks;
  double times[2];
  int64_t millijoules[2];
} Watch;

static void *watch_counter(void *context) {
  Watch *watch = context;
  double asked_before = seconds_now();
  int64_t before = watch->backend->energy_millijoules(watch->backend);
  while (before >= 0) {
    nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    const double asked = seconds_now();
    const int64_t count = watch->backend->energy_millijoules(watch->backend);
    const double now = seconds_now();
    if (now > watch->until) break;
    if (count > before && asked_before > watch->from && now - asked_before <= watch->slack) {
      const int end = watch->ticks++ > 0;
      watch->times[end] = (asked_before + now) / 2;
      watch->millijoules[end] = count;
    }
    before = count;
    asked_before = asked;
  }
  return NULL;
}

static double find_tick(const Backend *backend) {
  if (!backend->energy_millijoules || backend->energy_millijoules(backend) < 0) return 0;
  Watch watch = {.backend = backend, .slack = INFINITY, .until = seconds_now() + 0.45};
  watch_counter(&watch);
  return watch.ticks > 1 ? (watch.times[1] - watch.times[0]) / (watch.ticks - 1) : 0;
}

bool meter_open(Meter *meter, const char *device, size_t values, Error *error) {
  *meter = (Meter){.capacity = values};
  if (!lab_open(&meter->lab, strcmp(device, "auto") == 0 ? "cuda" : device, 1, NULL, error)) return false;
  if (!meter->lab.backend->is_gpu) return FAIL(error, ERROR_USAGE, "predict models GPUs, not the CPU");
  meter->memory = lab_cuda_kernels(meter->lab.backend, true, error);
  if (meter->memory) meter->output = meter->memory->allocate(meter->memory, values * sizeof(float), error);
  meter->tick_seconds = meter->output ? find_tick(meter->lab.backend) : 0;
  return meter->output != NULL;
}

void meter_close(Meter *meter) {
  if (meter->memory) meter->memory->close(meter->memory);
  lab_close(&meter->lab);
}

size_t gemm_values(const GemmSpec *gemm) {
  const double m = gemm->m, n = round_up(gemm->n, GEMM_B_PADDING), k = gemm->k;
  return (size_t)fmax(fmax(m * k, n * k), m * n);
}

// Uniform in -1 to 1, and rounded as the GPU holds it. Zeros or constants would draw less power.
static float input_at(size_t index, DType type) {
  float value = (float)(int32_t)sampling_mix(index % PERIOD + 1) * 0x1p-31F;
  round_to(type, &value, 1);
  return value;
}

// B starts here, after A.
static size_t second_operand(const Meter *meter) { return (meter->capacity + 127) / 128 * 128; }

static bool fill_inputs(Meter *meter, DType type, Error *error) {
  if (meter->inputs[type]) return true;
  LabKernels *memory = meter->memory;
  const size_t item = dtype_bytes(type), count = 2 * second_operand(meter);
  char *inputs = meter->inputs[type] = memory->allocate(memory, count * item, error);
  char *pattern = inputs ? allocate(PERIOD, item, error) : NULL;
  bool filled = pattern != NULL;
  for (size_t i = 0; filled && i < PERIOD; i++)
    dtype_from_f32(pattern + i * item, type, &(float){input_at(i, type)}, 1);
  for (size_t at = 0; filled && at < count; at += PERIOD)
    filled = memory->copy(memory, inputs + at * item, pattern,
                          (count - at < PERIOD ? count - at : PERIOD) * item, error);
  free(pattern);
  return filled;
}

static bool check_value(const Meter *meter, LabKernels *kernels, const TimedGemm *sample, size_t row,
                        size_t column, Error *error) {
  const GemmSpec *gemm = &sample->gemm;
  const size_t m = gemm->m, n = gemm->n, k = gemm->k, item = dtype_bytes(gemm->type);
  double expected = 0;
  for (size_t i = 0; i < k; i++) {
    const size_t a = gemm->transpose_a ? i * m + row : row * k + i;
    const size_t b = gemm->transpose_b ? column * k + i : i * n + column;
    expected += (double)input_at(a, gemm->type) * input_at(second_operand(meter) + b, gemm->type);
  }
  float stored = 0, found = 0;
  if (!kernels->copy(kernels, &stored, (char *)meter->output + (row * n + column) * item, item, error))
    return false;
  dtype_to_f32(&found, &stored, gemm->type, 1);
  return fabs(found - expected) <= fabs(expected) / 128 + 1e-3 * sqrt((double)k) ||
         FAIL(error, ERROR_NUMERIC, "%s gave %g for %g at row %zu, column %zu of %zu x %zu x %zu",
              launch_shape_text(&sample->tile).text, found, expected, row, column, m, n, k);
}

// Along the diagonal, with both corners. They are spoiled first, since the last GEMM may have left them
// right.
static bool check_gemm(const Meter *meter, LabKernels *kernels, const TimedGemm *sample, Error *error) {
  const size_t m = sample->gemm.m, n = sample->gemm.n, item = dtype_bytes(sample->gemm.type);
  for (int checks = 0; checks < 2; checks++) {
    if (checks) kernels->run_gemm(kernels);
    for (size_t i = 0; i < CHECKED_VALUES; i++) {
      const size_t row = (m - 1) * i / (CHECKED_VALUES - 1), column = (n - 1) * i / (CHECKED_VALUES - 1);
      char *place = (char *)meter->output + (row * n + column) * item;
      if (checks ? !check_value(meter, kernels, sample, row, column, error)
                 : !kernels->copy(kernels, place, &(int32_t){-1}, item, error))
        return false;
    }
  }
  return true;
}

// The timer rounds a sample down to whole graphs, so a loop may end before its second tick. Each attempt is
// longer than the one before, and the last takes any tick.
static bool measure_energy(const Meter *meter, Work work, TimedGemm *sample, int attempt, Error *error) {
  const double window = meter->tick_seconds * (1.1 + ceil(LEAST_WINDOW_SECONDS / meter->tick_seconds));
  const double each = fmax(LOOP_SAMPLE_SECONDS, sample->seconds);
  const double filled = floor(each / sample->seconds) * sample->seconds;  // a sample has whole calls
  const TimingOptions loop = {.samples = (int)ceil(attempt * (SETTLING_SECONDS + window) / filled),
                              .sample_seconds = each};
  Watch watch = {.backend = meter->lab.backend,
                 .from = seconds_now() + SETTLING_SECONDS,
                 .slack = attempt == ENERGY_TRIES ? INFINITY : window / 10,
                 .until = INFINITY};
  pthread_t thread;
  if (pthread_create(&thread, NULL, watch_counter, &watch) != 0)
    return FAIL(error, ERROR_MEMORY, "cannot start a thread to read the GPU's energy");
  Timing timing;
  const bool timed = time_work(&timing, &meter->lab, work, &loop, error);
  watch.until = seconds_now();
  pthread_join(thread, NULL);
  if (!timed || watch.ticks < 2 || watch.times[1] - watch.times[0] < LEAST_WINDOW_SECONDS / 2) return timed;
  sample->watts =
      1e-3 * (double)(watch.millijoules[1] - watch.millijoules[0]) / (watch.times[1] - watch.times[0]);
  sample->joules = sample->watts * timing.median;
  return true;
}

bool meter_measure(Meter *meter, TimedGemm *sample, bool with_energy, Error *error) {
  const GemmSpec *gemm = &sample->gemm;
  LabKernels *kernels =
      fill_inputs(meter, gemm->type, error) ? lab_cuda_kernels(meter->lab.backend, true, error) : NULL;
  if (!kernels) return false;
  const char *inputs = meter->inputs[gemm->type];
  const Gemm operands = {.type = gemm->type,
                         .m = gemm->m,
                         .n = gemm->n,
                         .k = gemm->k,
                         .form = {gemm->transpose_a, gemm->transpose_b, .alpha = 1},
                         .out = meter->output,
                         .a = inputs,
                         .b = inputs + second_operand(meter) * dtype_bytes(gemm->type)};
  const Work work = gemm_work(kernels);
  Timing timing = {0};
  bool measured = tiles_plan(kernels, operands, &sample->tile, error) &&
                  check_gemm(meter, kernels, sample, error) &&
                  time_work(&timing, &meter->lab, work, &BURST, error);
  sample->seconds = timing.median;
  sample->watts = sample->joules = NAN;
  const int tries = with_energy && meter->tick_seconds > 0 ? ENERGY_TRIES : 0;
  for (int i = 0; measured && i < tries && isnan(sample->watts); i++)
    measured = measure_energy(meter, work, sample, i + 1, error);
  kernels->close(kernels);
  return measured;
}
