// Requests with a format among others, on a device that keeps four steps in flight.
#include <string.h>

#include "engine/base/memory.h"
#include "tests/unit/engine/fake.h"

static const int32_t PROMPT[] = {X, E, N};

// The scripted device ignores masks, so these formats allow all that it writes.
static minf_request *submit_matching(minf_engine *engine, int max_tokens) {
  return submit_ids(engine, PROMPT, COUNT_OF(PROMPT), "regex=.*,max-tokens=%d", max_tokens);
}

static void only_a_masked_sequence_waits_for_its_token(void **state) {
  (void)state;
  static const int32_t script[] = {X, E, N, D, Y, XE, DY, X, E, N, D, Y, XE, DY, X, E, N, D, Y, XE};
  Fake fake;
  minf_model *model = fake_model_open(&fake);
  fake.script = script;
  fake.script_length = COUNT_OF(script);
  minf_engine *engine = open_engine(model, "sequences=2");
  minf_request *masked = finish(engine, submit_matching(engine, 3));
  assert_int_equal(fake.most_in_flight, 1);
  minf_request_free(masked);
  minf_request *plain = submit_ids(engine, PROMPT, COUNT_OF(PROMPT), "max-tokens=10");
  masked = submit_matching(engine, 3);
  drain(engine);
  assert_int_equal(fake.most_in_flight, MAX_STEPS_IN_FLIGHT);
  // Nothing is queued behind the step that gives first tokens.
  for (int i = 0; i < 10; i++) {
    const LoggedStep *step = &fake.log[3 + i];
    assert_int_equal(step->sequence_count, i == 0 || i == 1 || i == 1 + MAX_STEPS_IN_FLIGHT ? 2 : 1);
    assert_int_equal(step->sequences[0].sampling.masked, 0);
    assert_int_equal(step->sequences[1].sampling.masked, step->sequence_count - 1);
  }
  assert_int_equal(count_new(masked), 3);
  minf_request_free(plain);
  minf_engine_close(engine);
  minf_request_free(masked);
  minf_model_close(model);
}

static void ends_as_its_format_says(void **state) {
  (void)state;
  static const struct {
    const char *settings, *reason, *text;
    int32_t script[3];
  } cases[] = {{"choice=xE", "stop", "xE", {X, E}},
               {"choice=x,choice=xE", "stop", "x", {X, END_OF_TEXT}},
               {"choice=xE", "error", "token for position 4", {X, END_OF_TEXT}},
               {"choice=xN,logit-bias=2:-inf", "error", "no token can continue", {X}},
               {"choice=xq", "error", "no token can continue", {X}}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Fake fake;
    minf_model *model = fake_model_open(&fake);
    fake.script = cases[i].script;
    fake.script_length = COUNT_OF(cases[i].script);
    minf_engine *engine = open_engine(model, "sequences=1");
    minf_request *request = submit_ids(engine, PROMPT, COUNT_OF(PROMPT), "%s", cases[i].settings);
    drain(engine);
    assert_string_equal(minf_request_finish_reason(request), cases[i].reason);
    if (strcmp(cases[i].reason, "stop") == 0) {
      assert_text(request, cases[i].text);
      assert_int_equal(fake.submits, 2);
    } else {
      assert_int_not_equal(minf_request_read(request, NULL, NULL), MINF_OK);
      assert_contains(minf_error_message(), cases[i].text);
    }
    minf_request_free(request);
    minf_engine_close(engine);
    minf_model_close(model);
  }
}

// More formats than the engine keeps idle, in a cache so small that requests are preempted.
static void draws_the_same_alone_and_in_a_crowd(void **state) {
  minf_model *model = open_model(TINY, "device=%s,dtype=f32,threads=1", (const char *)*state);
  minf_engine *engine = open_engine(model, "sequences=4,context=192,cache-tokens=384");
  minf_request *requests[12];
  for (int round = 0; round < 2; round++) {
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
      minf_request *request =
          submit_ids(engine, PROMPT, COUNT_OF(PROMPT), "temperature=1,seed=%zu,max-tokens=180,%s=%s%zu%s", i,
                     i % 4 ? "regex" : "stop", "([a-f]\\d){", 70 + i / 2, "}");
      if (round == 0) {
        requests[i] = request;
        continue;
      }
      assert_identical(finish(engine, request), requests[i]);
      minf_request_free(request);
      minf_request_free(requests[i]);
    }
    drain(engine);
  }
  assert_true(minf_engine_get(engine, "preemptions") > 0);
  minf_engine_close(engine);
  minf_model_close(model);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_a_masked_sequence_waits_for_its_token), cmocka_unit_test(ends_as_its_format_says),
      cmocka_unit_test_prestate(draws_the_same_alone_and_in_a_crowd, (void *)device_under_test(argc, argv))};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
