#include "tests/unit/engine/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/sampling.h"

const char *const KERNELS[2] = {"fused", "unfused"};

void require_gpu(void) {
  if (gpu_present()) return;
  puts("SKIPPED: no CUDA device");
  exit(77);
}

const char *device_under_test(int argc, char **argv) {
  if (argc == 1) return "cpu";
  if (argc > 2 || strcmp(argv[1], "device=cuda") != 0) {
    fprintf(stderr, "usage: %s [device=cuda]\n", argv[0]);
    exit(2);
  }
  require_gpu();
  return "cuda";
}

void assert_ok(minf_status status) {
  if (status != MINF_OK) fail_msg("status %d: %s", status, minf_error_message());
}

void assert_contains(const char *text, const char *part) {
  if (!strstr(text, part)) fail_msg("\"%s\" lacks \"%s\"", text, part);
}

void assert_fails(minf_status status, minf_status expected, const char *message_part) {
  assert_int_equal(status, expected);
  assert_contains(minf_error_message(), message_part);
}

void assert_near(double value, double expected, double tolerance) {
  if (!(fabs(value - expected) <= tolerance))
    fail_msg("%g is not within %g of %g", value, tolerance, expected);
}

int random_below(uint64_t *state, int limit) { return (int)(sampling_mix(++*state) % (uint64_t)limit); }

// Declares `settings` and `options` from the enclosing function's format and arguments.
#define FORMAT_OPTIONS()                                   \
  char settings[256];                                      \
  va_list arguments;                                       \
  va_start(arguments, format);                             \
  vsnprintf(settings, sizeof settings, format, arguments); \
  va_end(arguments);                                       \
  minf_options *options = NULL;                            \
  assert_ok(options_parse(&options, NULL, settings))

minf_options *make_options(const char *format, ...) {
  FORMAT_OPTIONS();
  return options;
}

minf_model *open_model(const char *name, const char *format, ...) {
  FORMAT_OPTIONS();
  minf_model *model = NULL;
  assert_ok(minf_model_open(&model, name, options));
  minf_options_free(options);
  return model;
}

minf_engine *open_engine(minf_model *model, const char *format, ...) {
  FORMAT_OPTIONS();
  minf_engine *engine = NULL;
  // Saved tunings depend on the kernel switches, and would change the bits that tests compare across them.
  if (!strstr(format, "tuning=")) assert_ok(minf_options_set(options, "tuning", "off"));
  assert_ok(minf_engine_open(&engine, model, options));
  minf_options_free(options);
  return engine;
}

minf_request *submit_text(minf_engine *engine, const char *text, const char *format, ...) {
  FORMAT_OPTIONS();
  minf_request *request = NULL;
  assert_ok(minf_submit_text(engine, options, text, strlen(text), &request));
  minf_options_free(options);
  return request;
}

minf_request *submit_ids(minf_engine *engine, const int32_t *ids, size_t count, const char *format, ...) {
  FORMAT_OPTIONS();
  minf_request *request = NULL;
  assert_ok(minf_submit(engine, options, ids, count, &request));
  minf_options_free(options);
  return request;
}

// A scheduler that stalls fails here, where a loop of steps would hang.
static void step_with_progress(minf_engine *engine) {
  const int64_t retired = minf_engine_get(engine, "steps") - minf_engine_get(engine, "steps_in_flight");
  const int64_t requests = minf_engine_get(engine, "requests");
  assert_ok(minf_step(engine));
  assert_true(minf_engine_get(engine, "steps") - minf_engine_get(engine, "steps_in_flight") > retired ||
              minf_engine_get(engine, "requests") < requests);
}

minf_request *finish(minf_engine *engine, minf_request *request) {
  while (!minf_request_finish_reason(request)) step_with_progress(engine);
  assert_ok(minf_request_read(request, NULL, NULL));
  return request;
}

void drain(minf_engine *engine) {
  while (minf_engine_get(engine, "requests") || minf_engine_get(engine, "steps_in_flight")) {
    step_with_progress(engine);
  }
  assert_int_equal(minf_engine_get(engine, "free_cache_tokens"), minf_engine_get(engine, "cache_tokens"));
  assert_int_equal(minf_engine_get(engine, "waiting"), 0);
}

const int32_t *new_tokens(const minf_request *request, size_t *count) {
  size_t prompt_count = 0;
  const int32_t *ids = minf_request_tokens(request, &prompt_count, count);
  *count -= prompt_count;
  return ids + prompt_count;
}

void assert_text(minf_request *request, const char *expected) {
  const char *text = NULL;
  size_t length = 0;
  assert_ok(minf_request_read(request, &text, &length));
  if (length != strlen(expected) || memcmp(text, expected, length) != 0) {
    fail_msg("read \"%.*s\", not \"%s\"", (int)length, text, expected);
  }
}

void assert_identical(const minf_request *a, const minf_request *b) {
  size_t a_count = 0, b_count = 0;
  const int32_t *a_ids = minf_request_tokens(a, NULL, &a_count),
                *b_ids = minf_request_tokens(b, NULL, &b_count);
  assert_int_equal(a_count, b_count);
  assert_memory_equal(a_ids, b_ids, a_count * sizeof *a_ids);
  const float *a_logprobs = minf_request_logprobs(a, NULL, &a_count);
  const float *b_logprobs = minf_request_logprobs(b, NULL, &b_count);
  assert_int_equal(a_count, b_count);
  if (a_count) assert_memory_equal(a_logprobs, b_logprobs, a_count * sizeof *a_logprobs);
}

Reference measure_reference(minf_model *model, Text text, const char *format, ...) {
  FORMAT_OPTIONS();
  Reference reference;
  assert_ok(reference_measure(&reference, model, options, text));
  minf_options_free(options);
  return reference;
}

void assert_within_bounds(const Reference *reference, minf_model *model, Text text, const char *format, ...) {
  FORMAT_OPTIONS();
  Accuracy accuracy;
  assert_ok(accuracy_measure(&accuracy, reference, model, options, text));
  free(accuracy.logprobs);
  minf_options_free(options);
  if (!within_bounds(&accuracy, model)) {
    fail_msg("%s: mean KL %g (bound %g), largest difference %g", settings, accuracy.mean_kl,
             kl_bound(model, accuracy.int8_cache), accuracy.largest_difference);
  }
}

static bool holds(const int32_t *ids, size_t count, int32_t id) {
  for (size_t i = 0; i < count; i++) {
    if (ids[i] == id) return true;
  }
  return false;
}

static minf_request *choose_penalised(minf_engine *engine, const int32_t *ids, size_t count, double penalty) {
  return run_ids(engine, ids, count, "max-tokens=1,distributions,repetition-penalty=%g", penalty);
}

// Whether rounding could have turned the exact choice into `chosen`: two tokens that the penalty treats alike
// are nearly tied, or a slightly different penalty gives that token.
static bool is_near_tie(minf_engine *exact, const minf_request *request, int32_t chosen) {
  size_t count = 0, total = 0;
  const int32_t *ids = minf_request_tokens(request, &count, &total);
  const float *logprobs = minf_request_distribution(request, 0);
  if (holds(ids, count, chosen) == holds(ids, count, ids[count])) {
    return fabsf(logprobs[chosen] - logprobs[ids[count]]) < 0.2F;
  }
  minf_request *other = choose_penalised(exact, ids, count, holds(ids, count, chosen) ? 1.27 : 1.33);
  const bool same = *new_tokens(other, &total) == chosen;
  minf_request_free(other);
  return same;
}

void assert_same_penalised_choices(minf_model *exact, minf_model *model, const int32_t *ids, size_t count) {
  int32_t twice[128];
  assert_true(2 * count <= sizeof twice / sizeof *twice);
  for (size_t i = 0; i < 2 * count; i++) twice[i] = ids[i % count];
  minf_engine *exact_engine = open_engine(exact, "context=128"), *engine = open_engine(model, "context=128");
  int changed = 0;
  for (size_t length = count + 1; length <= 2 * count; length++) {
    minf_request *expected = choose_penalised(exact_engine, twice, length, 1.3);
    minf_request *found = choose_penalised(engine, twice, length, 1.3);
    const int32_t *ranks = NULL;
    size_t one = 0;
    minf_request_logprobs(expected, &ranks, &one);
    changed += ranks[0] > 1;
    const int32_t chosen = *new_tokens(found, &one);
    assert_true(chosen == *new_tokens(expected, &one) || is_near_tie(exact_engine, expected, chosen));
    minf_request_free(expected);
    minf_request_free(found);
  }
  assert_true(changed > 0);
  minf_engine_close(exact_engine);
  minf_engine_close(engine);
}
