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

static size_t count_new(const minf_request *request) {
  size_t count = 0;
  new_tokens(request, &count);
  return count;
}

static void assert_scores(const minf_request *request, size_t index, const int32_t *ids, int position) {
  const int32_t *ranks = NULL, *top_ids = NULL;
  const float *top_logprobs = NULL, *distribution = minf_request_distribution(request, index);
  assert_near(minf_request_logprobs(request, &ranks, NULL)[index], fake_logprob(ids, position, ids[position]),
              0);
  assert_int_equal(ranks[index], ids[position] + 1);
  const int top_count = (int)minf_request_top(request, index, &top_ids, &top_logprobs);
  for (int id = 0; id < top_count; id++) {
    assert_int_equal(top_ids[id], id);
    assert_near(top_logprobs[id], fake_logprob(ids, position, id), 0);
  }
  for (int id = 0; distribution && id < FAKE_VOCABULARY; id++) {
    assert_near(distribution[id], fake_logprob(ids, position, id), 0);
  }
}

// Its results so far are what it would have got alone. Frees it.
static void check_and_free(minf_request *request, size_t score_from) {
  size_t prompt_count = 0, count = 0, scored = 0;
  const int32_t *ids = minf_request_tokens(request, &prompt_count, &count);
  for (size_t i = prompt_count; i < count; i++) assert_int_equal(ids[i], fake_choice(ids, (int)i));
  minf_request_logprobs(request, NULL, &scored);
  for (size_t i = 0; i < scored; i++) assert_scores(request, i, ids, (int)(score_from + i));
  const char *reason = minf_request_finish_reason(request);
  if (score_from && reason && strcmp(reason, "length") == 0) assert_int_equal(score_from + scored, count);
  minf_request_free(request);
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
  minf_request *first = submit_ids(engine, prompt, 120, "max-tokens=10");  // 129 rows: three pages
  minf_request *second = submit_ids(engine, prompt, 64, "max-tokens=2");   // two
  minf_request *third = submit_ids(engine, prompt, 64, "max-tokens=1");    // one would be free, but it queues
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

typedef struct {
  minf_request *request;
  int score_from;
} Client;

static void act_at_random(Client *client, minf_engine *engine, uint64_t *seed) {
  if (!client->request) {
    const int count = 1 + random_below(seed, 150);
    client->score_from = random_below(seed, 2) ? 1 + random_below(seed, count) : 0;
    const int tokens = random_below(seed, 60), top = client->score_from ? random_below(seed, 5) : 0;
    const bool distributions = client->score_from && random_below(seed, 2);
    const bool stops = random_below(seed, 2);
    client->request = submit_ids(
        engine, prompt + random_below(seed, 500), count, "max-tokens=%d,score-from=%d,top-logprobs=%d%s%s",
        tokens, client->score_from, top, distributions ? ",distributions" : "", stops ? ",stop=Dy" : "");
  } else if (minf_request_finish_reason(client->request) || random_below(seed, 30) == 0) {
    check_and_free(client->request, client->score_from);
    client->request = NULL;
  } else if (random_below(seed, 30) == 0) {
    minf_request_cancel(client->request);
  }
}

static void random_traffic_gives_each_request_its_own_results(void **state) {
  (void)state;
  for (uint64_t round = 0; round < 24; round++) {
    uint64_t seed = round << 32;
    const int sequences = 1 + random_below(&seed, 8), rows = 1 + random_below(&seed, 200);
    const int chunk = random_below(&seed, 2) * 17, cache = 192 + random_below(&seed, 1000);
    minf_engine *engine =
        open_engine(model, "context=192,sequences=%d,step-tokens=%d,chunk-tokens=%d,cache-tokens=%d",
                    sequences, rows, chunk, cache);
    Client clients[12] = {0};
    for (int turn = 0; turn < 600; turn++) {
      act_at_random(&clients[random_below(&seed, COUNT_OF(clients))], engine, &seed);
      assert_ok(minf_step(engine));
    }
    if (round % 2) drain(engine);
    minf_engine_close(engine);  // otherwise with steps in flight
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
      if (!clients[i].request) continue;
      assert_non_null(minf_request_finish_reason(clients[i].request));
      minf_request_cancel(clients[i].request);
      check_and_free(clients[i].request, clients[i].score_from);
    }
  }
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
      TEST(random_traffic_gives_each_request_its_own_results),
      TEST(a_device_failure_ends_every_request),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
