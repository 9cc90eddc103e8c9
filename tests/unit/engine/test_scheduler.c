// Batching, paging and steps in flight, seen from the fake device.
#include <string.h>

#include "engine/base/memory.h"
#include "tests/unit/engine/fake.h"

static Fake fake;
static minf_model *model;
static int32_t prompt[FAKE_CONTEXT];

static int set_up(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (size_t i = 0; i < COUNT_OF(prompt); i++) prompt[i] = random_below(&seed, FAKE_VOCABULARY);
  model = fake_model_open(&fake);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  minf_model_close(model);
  return 0;
}

static void the_first_token_waits_for_no_other_step(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=1");
  minf_request *request = submit_ids(engine, prompt, 1000, "max-tokens=20");
  assert_ok(minf_step(engine));
  assert_int_equal(count_new(request), 1);
  assert_int_equal(fake.submits, 1);
  assert_int_equal(fake.log[0].output_count, 1);
  assert_ok(minf_step(engine));
  assert_int_equal(count_new(request), 2);
  assert_int_equal(fake.submits, 1 + MAX_STEPS_IN_FLIGHT);
  check_and_free(finish(engine, request), 0);
  assert_int_equal(fake.submits, 20);  // none past the limit
  minf_engine_close(engine);
}

static void a_steady_decode_differs_only_in_positions(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=3");
  minf_request *requests[3];
  for (int i = 0; i < 3; i++) {
    requests[i] = submit_ids(engine, prompt + i, 50 + i, "max-tokens=30,temperature=0.7,seed=%d", i);
  }
  drain(engine);
  assert_int_equal(fake.submits, 30);
  for (int step = 2; step < 30; step++) {
    assert_int_equal(fake.log[step].chosen_rows, 3);
    for (int i = 0; i < 3; i++) {
      const BatchSequence *now = &fake.log[step].sequences[i], *before = &fake.log[step - 1].sequences[i];
      assert_int_equal(now->slot, before->slot);
      assert_int_equal(now->position, before->position + 1);
      assert_int_equal(now->sampling.seed, i);
      assert_memory_equal(&now->sampling, &before->sampling, sizeof(Sampling));
    }
  }
  for (int i = 0; i < 3; i++) check_and_free(requests[i], 0);
  minf_engine_close(engine);
}

static void a_long_prompt_does_not_stall_a_decode(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=2,step-tokens=32");
  minf_request *talker = submit_ids(engine, prompt, 4, "max-tokens=40");
  assert_ok(minf_step(engine));
  minf_request *reader = submit_ids(engine, prompt, 310, "max-tokens=1");
  drain(engine);
  assert_int_equal(fake.submits, 40);
  for (int step = 1; step <= 10; step++) {
    assert_int_equal(fake.log[step].row_count, 32);
    assert_int_equal(fake.log[step].chosen_rows, 1);
  }
  check_and_free(talker, 0);
  check_and_free(reader, 0);
  minf_engine_close(engine);
}

static void requests_wait_for_pages_in_order(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=4,context=256,cache-tokens=256");
  minf_request *first = submit_ids(engine, prompt, 130, "max-tokens=10");  // three pages
  minf_request *second = submit_ids(engine, prompt, 65, "max-tokens=2");   // two
  minf_request *third = submit_ids(engine, prompt, 64, "max-tokens=1");    // one would be free, but it queues
  assert_ok(minf_step(engine));
  assert_int_equal(minf_engine_get(engine, "waiting"), 2);
  finish(engine, first);
  assert_int_equal(fake.submits, 10);
  assert_int_equal(count_new(second) + count_new(third), 0);
  drain(engine);
  assert_int_equal(fake.log[10].sequence_count, 2);
  check_and_free(first, 0);
  check_and_free(second, 0);
  check_and_free(third, 0);
  minf_engine_close(engine);
}

static void overshoot_is_dropped_and_keeps_its_pages(void **state) {
  (void)state;
  static const int32_t script[] = {X, Y, END_OF_TEXT, N, N, N};
  fake.script = script;
  fake.script_length = COUNT_OF(script);
  minf_engine *engine = open_engine(model, "context=64");
  minf_request *request = run_ids(engine, prompt, 4, "max-tokens=50");
  assert_int_equal(minf_engine_get(engine, "steps_in_flight"), 3);
  assert_int_equal(minf_engine_get(engine, "free_cache_tokens"), 0);
  check_and_free(run_ids(engine, prompt, 9, "max-tokens=5"), 0);
  assert_int_equal(count_new(request), 3);
  assert_text(request, "xy");
  minf_request_free(request);
  drain(engine);
  minf_engine_close(engine);
}

static void cancelling_ends_running_and_waiting_requests(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=1");
  minf_request *running = submit_ids(engine, prompt, 4, "max-tokens=50");
  minf_request *waiting = submit_ids(engine, prompt, 4, "max-tokens=50");
  for (int i = 0; i < 3; i++) assert_ok(minf_step(engine));
  const int submits = fake.submits;
  minf_request_cancel(running);
  minf_request_cancel(waiting);
  drain(engine);
  assert_int_equal(fake.submits, submits);
  assert_string_equal(minf_request_finish_reason(running), "cancelled");
  assert_string_equal(minf_request_finish_reason(waiting), "cancelled");
  assert_int_equal(count_new(running), 3);
  assert_int_equal(count_new(waiting), 0);
  check_and_free(running, 0);
  check_and_free(waiting, 0);
  minf_engine_close(engine);
}

static void bulk_work_keeps_full_steps_in_flight(void **state) {
  (void)state;
  static const char *const kinds[] = {"max-tokens=0,score-from=1", "max-tokens=1,score-from=1"};
  for (int kind = 0; kind < 2; kind++) {
    minf_engine *engine = open_engine(model, "sequences=8,cache-tokens=4096");
    minf_request *requests[80];
    for (int i = 0; i < 80; i++) requests[i] = submit_ids(engine, prompt + i, 21, "%s", kinds[kind]);
    drain(engine);
    assert_int_equal(fake.submits, 10);
    assert_int_equal(fake.most_in_flight, MAX_STEPS_IN_FLIGHT);
    assert_int_equal(fake.log[9].row_count, 8 * (20 + kind));  // a last token is only a target
    for (int i = 0; i < 80; i++) check_and_free(requests[i], 1);
    minf_engine_close(engine);
  }
}

static void scoring_needs_the_pages_of_one_step(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=8,context=64,cache-tokens=512");
  minf_request *requests[80];
  for (int i = 0; i < 80; i++) requests[i] = submit_ids(engine, prompt + i, 9, "max-tokens=0,score-from=1");
  drain(engine);
  assert_int_equal(fake.submits, 10);
  assert_int_equal(fake.most_in_flight, MAX_STEPS_IN_FLIGHT);
  assert_int_equal(minf_engine_get(engine, "free_cache_tokens"), 512);
  for (int i = 0; i < 80; i++) check_and_free(requests[i], 1);
  minf_engine_close(engine);
}

static void distributions_pass_in_parts_that_fit_their_buffer(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=4");
  minf_request *requests[4];
  for (int i = 0; i < 4; i++) {
    requests[i] =
        submit_ids(engine, prompt, 700, "max-tokens=0,score-from=1,distributions=%s", i % 2 ? "on" : "off");
  }
  drain(engine);
  assert_int_equal(fake.log[0].row_count, 1024);
  assert_non_null(minf_request_distribution(requests[3], 698));
  assert_null(minf_request_distribution(requests[3], 699));
  assert_null(minf_request_distribution(requests[0], 0));
  for (int i = 0; i < 4; i++) check_and_free(requests[i], 1);
  minf_engine_close(engine);
}

static void a_device_failure_ends_every_request(void **state) {
  (void)state;
  for (int failing = 1; failing <= 12; failing++) {
    fake.failing_submit = failing % 2 ? failing : 0;
    fake.failing_collect = failing % 2 ? 0 : failing;
    minf_engine *engine = open_engine(model, "sequences=2");
    minf_request *requests[3], *late = NULL;
    for (int i = 0; i < 3; i++) requests[i] = submit_ids(engine, prompt, 5, "max-tokens=50");
    minf_status status = MINF_OK;
    for (int step = 0; step < 20 && status == MINF_OK; step++) status = minf_step(engine);
    assert_fails(status, MINF_ERROR_DEVICE, "the fake");
    assert_fails(minf_step(engine), MINF_ERROR_DEVICE, "the fake");
    assert_fails(minf_submit(engine, NULL, prompt, 1, &late), MINF_ERROR_DEVICE, "the fake");
    minf_engine_close(engine);
    for (int i = 0; i < 3; i++) {
      assert_string_equal(minf_request_finish_reason(requests[i]), "error");
      assert_fails(minf_request_read(requests[i], NULL, NULL), MINF_ERROR_DEVICE, "the fake");
      minf_request_free(requests[i]);
    }
  }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(the_first_token_waits_for_no_other_step),
      TEST(a_steady_decode_differs_only_in_positions),
      TEST(a_long_prompt_does_not_stall_a_decode),
      TEST(requests_wait_for_pages_in_order),
      TEST(overshoot_is_dropped_and_keeps_its_pages),
      TEST(cancelling_ends_running_and_waiting_requests),
      TEST(bulk_work_keeps_full_steps_in_flight),
      TEST(scoring_needs_the_pages_of_one_step),
      TEST(distributions_pass_in_parts_that_fit_their_buffer),
      TEST(a_device_failure_ends_every_request),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
