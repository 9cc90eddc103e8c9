// For every N, the Nth allocation or read of a whole session fails: it must end in a clean error, or in the
// right results, and leave nothing behind.
#include <stdio.h>
#include <string.h>

#include "engine/base/memory.h"
#include "tests/unit/engine/support.h"
#include "tests/unit/faults.h"

typedef struct {
  const char *model, *settings;
} Scenario;

typedef struct {
  char text[256];
  float logprobs[16];
} Results;

// What a session holds, wherever it stops.
typedef struct {
  minf_options *options;
  minf_model *model;
  minf_engine *engine;
  minf_request *request, *embedding;
  int32_t *ids;
  size_t *offsets;
  char *texts[3];
} Session;

static const char *device;

#define TRY(call)                         \
  do {                                    \
    const minf_status status = (call);    \
    if (status != MINF_OK) return status; \
  } while (0)

static int keep_text(void *context, const char *text, size_t length) {
  char *kept = ((Results *)context)->text;
  snprintf(kept + strlen(kept), sizeof(((Results *)context)->text) - strlen(kept), "%.*s", (int)length, text);
  return 0;
}

static minf_status use_library(Session *session, Results *results, const minf_options *base,
                               const char *name) {
  size_t count = 0, length = 0;
  TRY(options_parse(&session->options, base, "max-tokens=4,ignore-eos,stop=EEE,add-bos=on"));
  TRY(minf_model_open(&session->model, name, session->options));
  TRY(minf_engine_open(&session->engine, session->model, session->options));
  TRY(minf_model_describe(session->model, &session->texts[0]));
  TRY(minf_engine_describe(session->engine, &session->texts[1]));
  TRY(minf_generate(session->engine, session->options, "xEND", 4, keep_text, results));

  const minf_tokenizer *tokenizer = minf_model_tokenizer(session->model);
  TRY(minf_tokenize(tokenizer, session->options, "Dy xN", 5, &session->ids, &session->offsets, &count));
  TRY(minf_detokenize(tokenizer, session->ids + 1, count - 1, &session->texts[2], &length));
  TRY(minf_options_set(session->options, "score-from", "1"));
  TRY(minf_options_set(session->options, "top-logprobs", "2"));
  TRY(minf_options_set(session->options, "distributions", "on"));
  TRY(minf_submit(session->engine, session->options, session->ids, count, &session->request));
  TRY(minf_submit_embedding(session->engine, NULL, session->ids, count, &session->embedding));
  const int allocations = faults_calls(FAULT_ALLOCATION);
  while (minf_engine_get(session->engine, "requests")) TRY(minf_step(session->engine));
  assert_int_equal(faults_calls(FAULT_ALLOCATION), allocations);  // a step allocates nothing
  TRY(minf_request_read(session->request, NULL, NULL));
  const float *logprobs = minf_request_logprobs(session->request, NULL, &count);
  assert_in_range(count, 5, COUNT_OF(results->logprobs));
  memcpy(results->logprobs, logprobs, count * sizeof *logprobs);
  return MINF_OK;
}

static minf_status run_session(Results *results, const minf_options *base, const char *name) {
  Session session = {0};
  *results = (Results){0};
  const minf_status status = use_library(&session, results, base, name);
  for (size_t i = 0; i < COUNT_OF(session.texts); i++) minf_free(session.texts[i]);
  minf_free(session.ids);
  minf_free(session.offsets);
  minf_request_free(session.request);
  minf_request_free(session.embedding);
  minf_engine_close(session.engine);
  minf_model_close(session.model);
  minf_options_free(session.options);
  return status;
}

static void fail_each_call(FaultKind kind, Scenario scenario) {
  Results expected, results;
  faults_arm(kind, 0);
  minf_options *base = make_options("device=%s,threads=2,context=16,%s", device, scenario.settings);
  assert_ok(run_session(&expected, base, scenario.model));  // whatever a driver keeps for good, it has now
  const int held = faults_held();
  int errors = 0;
  for (int number = 1;; number++) {
    faults_arm(kind, number);
    const minf_status status = run_session(&results, base, scenario.model);
    if (faults_held() != held) fail_msg("call %d leaks after: %s", number, minf_error_message());
    if (status == MINF_OK) {
      assert_string_equal(results.text, expected.text);
      assert_memory_equal(results.logprobs, expected.logprobs, sizeof results.logprobs);
    } else if (kind == FAULT_ALLOCATION) {
      assert_fails(status, MINF_ERROR_MEMORY, "memory");
    } else {
      assert_fails(status, MINF_ERROR_FILE, "Input/output error");
    }
    errors += status != MINF_OK;
    if (faults_calls(kind) < number) break;
  }
  assert_true(errors >= (kind == FAULT_ALLOCATION ? 50 : 6));
  faults_arm(kind, 0);
  minf_options_free(base);
}

static void fail_each(FaultKind kind) {
  static const Scenario scenarios[] = {
      {"tests/fixtures/checkpoints/base", "tokenizer=tests/unit/engine/vocabulary,dtype=f32,kernels=unfused"},
      {"tests/fixtures/checkpoints/base/model.safetensors",
       "tokenizer=tests/unit/engine/vocabulary,quantize=int8"},
      {TINY, "dtype=f16,prefix-reuse,logit-bias=3:1"}};
  for (size_t i = 0; i < COUNT_OF(scenarios); i++) {
    if (i == 1 || strcmp(device, "cpu") == 0) fail_each_call(kind, scenarios[i]);  // a GPU opens slowly
  }
}

static void any_allocation_may_fail(void **state) {
  (void)state;
  fail_each(FAULT_ALLOCATION);
}

static void any_read_may_fail(void **state) {
  (void)state;
  fail_each(FAULT_READ);
}

int main(int argc, char **argv) {
  device = device_under_test(argc, argv);
  const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail),
                                     cmocka_unit_test(any_read_may_fail)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
