// The harness must catch a wrong kernel. These tests put one fault at a time between it and the CPU back end.
// The same interception shows that no bit of a result depends on the number of threads.
// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "engine/base/memory.h"
#include "kernels/cpu/cpu_backend.h"
#include "tools/lab/harness/cases.h"

typedef enum {
  NO_FAULT,
  NO_EPSILON,
  OTHER_GELU,
  SCALE_OFF,
  NO_SHIFT,
  OTHER_LAYER,
  PADDING_SAMPLED,
  TOP_K_OFF,
  TOP_P_OFF,
  MIN_P_OFF,
  NO_PENALTY,
  LAST_ROW_SKIPPED,
  GUARD_WRITTEN,
  NAN_RESULT,
  ONE_UNIT_OFF,
  PAGE_WRITTEN,
  RANK_OFF,
  TOPS_SWAPPED,
  LOGPROB_OFF,
  MEAN_TAKEN,
  NO_HEAD_EPSILON,
  WRONG_HEAD_GAIN,
  ANGLE_OFF,
  OTHER_GATE,
} Fault;

// One runner is open at a time, since every filter here names one form.
static struct {
  Fault fault;
  Backend backend;
  Runner runner;
  Plan plan;
  Stage stages[64];
  const Batch *batch;
  uint64_t digest;  // of everything that the harness has read
} spy;

static void digest(const void *data, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) spy.digest = (spy.digest ^ ((const uint8_t *)data)[i]) * 0x100000001B3;
}

// Left so, they make the caller's SSE code many times slower on Intel CPUs.
static bool wide_registers_in_use(void) {
#if defined(__x86_64__)
  unsigned features = 0, used = 0, other[3];
  if (!cpu_isa_available(CPU_ISA_AVX2) ||
      !__get_cpuid_count(13, 1, &features, &other[0], &other[1], &other[2]) || !(features & 4))
    return false;
  __asm__ volatile("xgetbv" : "=a"(used), "=d"(other[0]) : "c"(1));
  return (used & 0x44) != 0;  // the upper halves of ymm and zmm 0 to 15
#else
  return false;
#endif
}

static bool submit(Runner *runner, const Batch *batch, Error *error) {
  BatchSequence sequences[MAX_SCRIPT_SEQUENCES];
  Batch changed = *batch;
  spy.batch = batch;
  changed.sequences = sequences;
  for (int i = 0; i < batch->sequence_count; i++) {
    sequences[i] = batch->sequences[i];
    Sampling *sampling = &sequences[i].sampling;
    if (spy.fault == TOP_K_OFF && sampling->top_k > 1) sampling->top_k++;
    if (spy.fault == TOP_P_OFF && sampling->top_p < 1) sampling->top_p *= 0.8F;
    if (spy.fault == MIN_P_OFF) sampling->min_p *= 0.8F;
    if (spy.fault == NO_PENALTY) sampling->repetition_penalty = 1;
  }
  if (spy.fault == LAST_ROW_SKIPPED && batch->row_count == 65 && batch->sequence_count == 1)
    changed.row_count = --sequences[0].rows;
  const bool submitted = spy.runner.submit(runner, &changed, error);
  assert_false(wide_registers_in_use());
  return submitted;
}

static bool collect(Runner *runner, TokenResult *results, TopToken *tops, Error *error) {
  const bool collected = spy.runner.collect(runner, results, tops, error);
  if (spy.batch->output_count == 0) return collected;
  if (spy.fault == RANK_OFF) results[0].rank++;
  if (spy.fault == LOGPROB_OFF) results[0].logprob += 0.001F;
  if (spy.fault == TOPS_SWAPPED && spy.batch->top_count > 2 && tops[1].logprob == tops[2].logprob) {
    const TopToken second = tops[1];
    tops[1] = tops[2];
    tops[2] = second;
  }
  digest(results, spy.batch->output_count * sizeof *results);
  return collected;
}

static bool read_buffer(Runner *runner, Buffer buffer, float *values, size_t count, Error *error) {
  const bool read = spy.runner.read_buffer(runner, buffer, values, count, error);
  if (buffer == spy.plan.stages[spy.plan.count - 1].output) {
    if (spy.fault == GUARD_WRITTEN) values[count - 1] = NAN;
    if (spy.fault == NAN_RESULT) values[0] = NAN;
    if (spy.fault == ONE_UNIT_OFF) values[0]++;
  }
  digest(values, count * sizeof *values);
  return read;
}

static bool read_page(Runner *runner, int layer, int page, float *values, Error *error) {
  const bool read = spy.runner.read_page(runner, layer, page, values, error);
  if (spy.fault == PAGE_WRITTEN && isnan(values[0] + values[(size_t)63 * spy.plan.shape.head_size]))
    values[(size_t)63 * spy.plan.shape.head_size] = 0;
  digest(values, reference_page_elements(&spy.plan.shape) * sizeof *values);
  return read;
}

// Each frequency, off by a unit in the last place.
static const float *nudged(const float *frequencies, int count) {
  static float values[64];
  for (int i = 0; i < count; i++) values[i] = nextafterf(frequencies[i], 0);
  return values;
}

static Runner *open_runner(Backend *backend, const Plan *plan, const RunnerConfig *config, Error *error) {
  assert_true(plan->count <= COUNT_OF(spy.stages));
  spy.plan = *plan;
  spy.plan.stages = spy.stages;
  if (spy.fault == PADDING_SAMPLED) spy.plan.shape.sampleable++;
  for (size_t i = 0; i < plan->count; i++) {
    Stage *stage = &spy.stages[i];
    *stage = plan->stages[i];
    if (spy.fault == NO_EPSILON) stage->norm.epsilon = 0;
    if (spy.fault == OTHER_GELU) stage->activation = ACTIVATION_GELU_ERF;
    if (spy.fault == SCALE_OFF) stage->score_scale *= 1.001F;
    if (spy.fault == NO_SHIFT) stage->level.shift = NULL;
    if (spy.fault == OTHER_LAYER) stage->layer = 0;
    if (spy.fault == MEAN_TAKEN) stage->norm.rms = false;
    if (spy.fault == NO_HEAD_EPSILON) stage->rotary.epsilon = 0;
    if (spy.fault == WRONG_HEAD_GAIN) stage->rotary.key_gain = stage->rotary.query_gain;
    if (spy.fault == ANGLE_OFF)
      stage->rotary.frequencies = nudged(stage->rotary.frequencies, plan->shape.head_size / 2);
    if (spy.fault == OTHER_GATE) stage->activation = ACTIVATION_GELU_SIGMOID;
  }
  Runner *runner = spy.backend.open_runner(backend, &spy.plan, config, error);
  assert_non_null(runner);
  spy.runner = *runner;
  runner->submit = submit;
  runner->collect = collect;
  runner->read_buffer = read_buffer;
  runner->read_page = read_page;
  return runner;
}

static int failures_with(Fault fault, const char *filter, int threads) {
  Error error;
  Pool *pool = pool_open(threads, &error);
  assert_non_null(pool);
  Backend *backend = cpu_backend_open(pool, CPU_ISA_BEST, &error);
  assert_non_null(backend);
  spy.fault = fault;
  spy.digest = 0;
  spy.backend = *backend;
  backend->open_runner = open_runner;
  const OpTally tally = op_check(&(OpTarget){.label = "spy", .backend = backend}, 1,
                                 &(OpOptions){.filter = filter, .pool = pool});
  assert_true(tally.batches > 0);
  backend->close(backend);
  pool_close(pool);
  return tally.failures;
}

static void every_fault_is_caught(void **state) {
  (void)state;
  static const char *const filters[] = {
      [NO_EPSILON] = "up:w50 /bf16+int8/fused",
      [OTHER_GELU] = "up:w50 /f32/fused",
      [SCALE_OFF] = "attention: x20 /f16/fused",
      [NO_SHIFT] = "choose-penalty:",
      [OTHER_LAYER] = "qkv:w50 /f16/fused",
      [PADDING_SAMPLED] = "choose: v203",
      [TOP_K_OFF] = "choose: v203",
      [TOP_P_OFF] = "choose: v203",
      [MIN_P_OFF] = "choose: v203",
      [NO_PENALTY] = "session: /f16+int8/fused",
      [LAST_ROW_SKIPPED] = "down:w72 /f32+int8/fused",
      [GUARD_WRITTEN] = "up:w50 /f32/fused",
      [NAN_RESULT] = "up:w50 /f32/fused",
      [ONE_UNIT_OFF] = "matmul-exact /f16+int8/",
      [PAGE_WRITTEN] = "qkv:w50 /f16/fused",
      [RANK_OFF] = "choose-ties v203",
      [TOPS_SWAPPED] = "choose-ties v5003",
      [LOGPROB_OFF] = "score:w50 /f32/fused",
      [MEAN_TAKEN] = "llama-up:w128 /bf16+int8/fused",
      [NO_HEAD_EPSILON] = "llama-qkv-normed: x128 /f16/fused",
      [WRONG_HEAD_GAIN] = "llama-qkv-normed: x128 /bf16+int8/fused",
      [ANGLE_OFF] = "llama-rotate /f32/",
      [OTHER_GATE] = "llama-up:w50 /bf16+int8/fused",
  };
  for (Fault fault = NO_EPSILON; fault < COUNT_OF(filters); fault++) {
    assert_int_equal(failures_with(NO_FAULT, filters[fault], 1), 0);
    if (failures_with(fault, filters[fault], 1) == 0)
      fail_msg("fault %d passed in \"%s\"", (int)fault, filters[fault]);
  }
}

static void threads_change_no_bit(void **state) {
  (void)state;
  static const char *const filters[] = {
      "blocks:w64 /f16/fused",           "blocks:w50 /f32/unfused", "model:w64 /f16+int8/fused",
      "up:w128 /bf16+int8/fused",        "choose: v5003",           "llama-attention-spans /f16/fused",
      "llama-model:w64 /bf16+int8/fused"};
  for (size_t i = 0; i < COUNT_OF(filters); i++) {
    assert_int_equal(failures_with(NO_FAULT, filters[i], 1), 0);
    const uint64_t alone = spy.digest;
    assert_int_equal(failures_with(NO_FAULT, filters[i], 5), 0);
    assert_int_equal(spy.digest, alone);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_fault_is_caught),
                                     cmocka_unit_test(threads_change_no_bit)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
