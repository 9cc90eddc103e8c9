// minf_engine_profile on one device, and its bound on memory.
#include <json-c/json.h>
#include <string.h>

#include "engine/api/profiler.h"
#include "engine/base/clock.h"
#include "tests/unit/engine/support.h"

static const char *device;

static int64_t number(json_object *object, const char *key) {
  json_object *value = NULL;
  assert_true(json_object_object_get_ex(object, key, &value));
  return json_object_get_int64(value);
}

static json_object *take_profile(minf_engine *engine) {
  char *json = NULL;
  assert_ok(minf_engine_profile(engine, &json));
  json_object *profile = json_tokener_parse(json);
  assert_non_null(profile);
  minf_free(json);
  return profile;
}

static int64_t stage_total(json_object *profile, const char *stage, const char *key) {
  json_object *kernels = json_object_object_get(profile, "kernels");
  int64_t total = 0;
  for (size_t i = 0; i < json_object_array_length(kernels); i++) {
    json_object *kernel = json_object_array_get_idx(kernels, i);
    if (!stage || strcmp(json_object_get_string(json_object_object_get(kernel, "stage")), stage) == 0)
      total += number(kernel, key);
  }
  return total;
}

// Calls follow one another within the engine's life, and add up to their kernels' totals.
static void check_calls(json_object *profile, int64_t life_ns) {
  json_object *calls = json_object_object_get(profile, "calls"),
              *kernels = json_object_object_get(profile, "kernels");
  int64_t end = 0, time = 0, bytes = 0;
  for (size_t i = 0; i < json_object_array_length(calls); i++) {
    json_object *call = json_object_array_get_idx(calls, i),
                *kernel = json_object_array_get_idx(kernels, number(call, "kernel"));
    const int64_t duration = number(call, "duration_ns");
    assert_in_range(duration, number(kernel, "min_ns"), number(kernel, "max_ns"));
    assert_in_range(number(call, "start_ns"), end, life_ns - duration);
    end = number(call, "start_ns") + duration;
    time += duration;
    bytes += number(call, "bytes");
  }
  assert_true(time > 0);
  assert_int_equal(time, stage_total(profile, NULL, "total_ns"));
  assert_int_equal(bytes, stage_total(profile, NULL, "bytes"));
  assert_int_equal(json_object_array_length(calls), stage_total(profile, NULL, "calls"));
}

static void every_call_is_timed_and_no_result_changes(void **state) {
  (void)state;
  static const int32_t prompt[] = {5, 6, 7, 8, 9};
  minf_model *model = open_model(TINY, "device=%s,dtype=f32,threads=1", device);
  const int64_t layers = minf_model_get(model, "layers"), width = minf_model_get(model, "width");
  for (size_t k = 0; k < COUNT_OF(KERNELS); k++) {
    const int64_t opened = nanoseconds_now();
    minf_engine *engine = open_engine(model, "kernels=%s,profile", KERNELS[k]),
                *plain = open_engine(model, "kernels=%s", KERNELS[k]);
    minf_request *timed = run_ids(engine, prompt, 5, "max-tokens=7,ignore-eos,logprobs"),
                 *untimed = run_ids(plain, prompt, 5, "max-tokens=7,ignore-eos,logprobs");
    assert_identical(timed, untimed);
    json_object *profile = take_profile(engine), *next = take_profile(engine);
    check_calls(profile, nanoseconds_now() - opened);
    assert_int_equal(number(profile, "steps"), 7);
    assert_int_equal(stage_total(profile, "embed", "calls"), 7);
    assert_int_equal(stage_total(profile, "embed", "bytes"), width * 11 * 8);
    assert_int_equal(stage_total(profile, k ? "softmax" : "attention", "calls"), 7 * layers);
    if (minf_model_get(model, "gpu"))
      assert_int_equal(stage_total(profile, NULL, "calls"), minf_engine_get(engine, "launches"));
    assert_int_equal(number(next, "steps") + stage_total(next, NULL, "calls"), 0);
    char *none = NULL;
    assert_fails(minf_engine_profile(plain, &none), MINF_ERROR_USAGE, "profile option");
    json_object_put(profile);
    json_object_put(next);
    minf_request_free(timed);
    minf_request_free(untimed);
    minf_engine_close(engine);
    minf_engine_close(plain);
  }
  minf_model_close(model);
}

static void totals_go_on_once_the_list_of_calls_is_full(void **state) {
  (void)state;
  Plan plan = {.shape = {.heads = 4, .kv_heads = 2, .head_size = 8}};
  plan_attention(&plan, 0, 1, 0);
  RunnerConfig config = {.dtype = DTYPE_F16, .kv_type = DTYPE_F16};
  Error error;
  Profile *profile = profile_open(&plan, &config, true, &error);
  const Batch batch = {.sequence_count = 1, .sequences = &(BatchSequence){.position = 9, .rows = 1}};
  for (int step = 0; step < MAX_PROFILE_CALLS / 2 + 5; step++) {
    profile_submitted(profile, &batch);
    kernel_log_add(config.log, "short", 0, 1, 0, 1);
    kernel_log_add(config.log, "long", 0, 1, 1, 4);
    profile_collected(profile);
  }
  TextBuffer written = {0};
  assert_true(profile_write(profile, &written, &error));
  char *json = written.bytes;
  json[1000] = '\0';
  assert_contains(json, "\"dropped_calls\": 10,");
  // A step moves a query and a result of 64 bytes, and 10 keys and values of 32: 768, shared 1 to 3.
  assert_contains(json,
                  "\"long\", \"calls\": 100005, \"total_ns\": 300015, \"min_ns\": 3, \"max_ns\": 3, "
                  "\"bytes\": 57602880}");
  minf_free(json);
  profile_close(profile);
  plan_free(&plan);
}

static void a_window_counts_only_its_own_tokens(void **state) {
  (void)state;
  Plan plan = {.shape = {.heads = 4, .kv_heads = 2, .head_size = 8}};
  plan_attention(&plan, 0, 1, 4);
  plan_attention(&plan, 1, 1, 0);
  RunnerConfig config = {.dtype = DTYPE_F16, .kv_type = DTYPE_F16};
  Error error;
  Profile *profile = profile_open(&plan, &config, true, &error);
  profile_submitted(profile,
                    &(Batch){.sequence_count = 1, .sequences = &(BatchSequence){.position = 9, .rows = 1}});
  kernel_log_add(config.log, "sliding", 0, 1, 0, 1);
  kernel_log_add(config.log, "full", 1, 1, 1, 3);
  profile_collected(profile);
  TextBuffer written = {0};
  assert_true(profile_write(profile, &written, &error));
  assert_contains(written.bytes, "\"max_ns\": 1, \"bytes\": 384}");
  assert_contains(written.bytes, "\"max_ns\": 2, \"bytes\": 768}");
  buffer_free(&written);
  profile_close(profile);
  plan_free(&plan);
}

int main(int argc, char **argv) {
  device = device_under_test(argc, argv);
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_call_is_timed_and_no_result_changes),
                                     cmocka_unit_test(totals_go_on_once_the_list_of_calls_is_full),
                                     cmocka_unit_test(a_window_counts_only_its_own_tokens)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
