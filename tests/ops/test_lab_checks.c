// The lab's check must catch a spoilt result of every op, and its timer must count what it ran.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// cmocka needs those first.
#include <cmocka.h>

#include "engine/base/memory.h"
#include "tools/lab/ops/ops.h"

typedef enum { FAULT_NONE, FAULT_FIRST, FAULT_LAST, FAULT_NAN_INSIDE, FAULT_NEVER_RUNS } Fault;

static Fault fault;
static Lab lab;
static Backend real_backend;
static Runner real_runner;
static LabKernels real_kernels;

static void spoil(float *values, size_t count) {
  if (fault == FAULT_FIRST) values[0] += 0.01F;
  if (fault == FAULT_LAST) values[count - 1] += 0.01F;
  if (fault == FAULT_NAN_INSIDE) values[count / 2] = NAN;
}

static bool read_spoilt(Runner *runner, Buffer buffer, float *values, size_t count, Error *error) {
  const bool read = real_runner.read_buffer(runner, buffer, values, count, error);
  spoil(values, count);
  return read;
}

static bool submit_unless_faulty(Runner *runner, const Batch *batch, Error *error) {
  return fault == FAULT_NEVER_RUNS || real_runner.submit(runner, batch, error);
}

static Runner *open_spoilt_runner(Backend *backend, const Plan *plan, const RunnerConfig *config,
                                  Error *error) {
  Runner *runner = real_backend.open_runner(backend, plan, config, error);
  assert_non_null(runner);
  real_runner = *runner;
  runner->read_buffer = read_spoilt;
  runner->submit = submit_unless_faulty;
  return runner;
}

static bool has_run;

static bool copy_spoilt(LabKernels *kernels, void *to, const void *from, size_t bytes, Error *error) {
  const bool copied = real_kernels.copy(kernels, to, from, bytes, error);
  if (has_run) spoil(to, bytes / sizeof(float));
  return copied;
}

static void launch_unless_faulty(LabKernels *kernels, const LabCall *call) {
  has_run = true;
  if (fault != FAULT_NEVER_RUNS) real_kernels.launch(kernels, call);
}

static void gemm_unless_faulty(LabKernels *kernels) {
  has_run = true;
  if (fault != FAULT_NEVER_RUNS) real_kernels.run_gemm(kernels);
}

LabKernels *__real_lab_cpu_kernels(const Lab *owner, Error *error);
LabKernels *__wrap_lab_cpu_kernels(const Lab *owner, Error *error);
LabKernels *__wrap_lab_cpu_kernels(const Lab *owner, Error *error) {
  LabKernels *kernels = __real_lab_cpu_kernels(owner, error);
  real_kernels = *kernels;
  has_run = false;
  kernels->copy = copy_spoilt;
  kernels->launch = launch_unless_faulty;
  kernels->run_gemm = gemm_unless_faulty;
  return kernels;
}

static Measurement measure(Trial trial, Fault chosen) {
  Measurement result;
  Error error;
  fault = chosen;
  trial.gemm.alpha = 1;
  trial.timing = (TimingOptions){.samples = 1};
  if (!op_measure(&result, &lab, &trial, &error)) fail_msg("%s: %s", trial.op->name, error.message);
  free(result.output);
  result.output = NULL;
  return result;
}

static void every_op_catches_every_fault_and_times_none(void **state) {
  (void)state;
  for (size_t i = 0; op_at(i); i++) {
    for (Trial trial = {op_at(i), .sizes = {3, 5, 3, 8, 3}}; trial.op->variants[trial.variant];
         trial.variant++) {
      for (Fault chosen = FAULT_NONE;
           !(trial.op->gpu_only >> trial.variant & 1) && chosen <= FAULT_NEVER_RUNS; chosen++) {
        const Measurement result = measure(trial, chosen);
        if (!*result.wrong != (chosen == FAULT_NONE) || (result.timing.calls > 0) != (chosen == FAULT_NONE))
          fail_msg("%s %s with fault %d: '%s'", trial.op->name, trial.op->variants[trial.variant], chosen,
                   result.wrong);
      }
    }
  }
}

static void a_sample_holds_both_ends_and_no_nan_escapes_it(void **state) {
  (void)state;
  const Trial trials[] = {{op_named("add"), .sizes = {100000}}, {op_named("norm"), .sizes = {20000, 8}}};
  for (size_t i = 0; i < COUNT_OF(trials); i++) {
    const Measurement right = measure(trials[i], FAULT_NONE);
    assert_string_equal(right.wrong, "");
    assert_in_range(right.checked, 1, right.output_count / 4);
    for (Fault chosen = FAULT_FIRST; chosen <= FAULT_NEVER_RUNS; chosen++)
      assert_string_not_equal(measure(trials[i], chosen).wrong, "");
  }
}

static void count_calls(void *context, int calls) { *(int64_t *)context += calls; }

static void the_timer_warms_up_once_and_runs_every_sample(void **state) {
  (void)state;
  for (int cold = 0; cold <= 1; cold++) {
    int64_t calls = 0;
    Timing timing;
    Error error;
    assert_true(
        time_work(&timing, &lab, (Work){count_calls, &calls, NULL}, &(TimingOptions){4, 1000, cold}, &error));
    assert_true(cold ? timing.calls == 1 : timing.calls > 1);
    assert_int_equal(calls, 1 + 4 * (int64_t)timing.calls);
    assert_true(timing.least <= timing.median && timing.median <= timing.most);
  }
}

int main(void) {
  Error error;
  if (!lab_open(&lab, "cpu", 1, NULL, &error)) return EXIT_FAILURE;
  real_backend = *lab.backend;
  lab.backend->open_runner = open_spoilt_runner;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_op_catches_every_fault_and_times_none),
      cmocka_unit_test(a_sample_holds_both_ends_and_no_nan_escapes_it),
      cmocka_unit_test(the_timer_warms_up_once_and_runs_every_sample),
  };
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  lab_close(&lab);
  return failures;
}
