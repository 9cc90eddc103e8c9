// Small jobs go ahead of large ones, and large ones still end. Time is counted in the fake device's steps.
#include "engine/base/memory.h"
#include "tests/unit/engine/fake.h"

enum { MAX_JOB = 256, STEP_ROWS = 256 };
#define SERVER "sequences=64,step-tokens=256,prefix-reuse"

static Fake fake;
static minf_model *model;
static int32_t text[FAKE_CONTEXT + MAX_JOB];

typedef struct {
  int count, prompt, new_tokens;
  bool is_one_job, scores;
} Load;

static void submit_load(minf_request **requests, minf_engine *engine, Load load) {
  const int total = load.is_one_job ? load.count * (load.prompt + load.new_tokens) : 0;
  for (int i = 0; i < load.count; i++) {
    requests[i] = submit_ids(engine, text + i, load.prompt, "max-tokens=%d,job-tokens=%d,score-from=%d",
                             load.new_tokens, total, load.scores);
  }
}

static void finish_load(minf_request **requests, minf_engine *engine, Load load) {
  drain(engine);
  for (int i = 0; i < load.count; i++) {
    assert_int_equal(count_new(requests[i]), load.new_tokens);
    check_and_free(requests[i], load.scores);
  }
}

static int rows_of(Load load) { return load.count * (load.prompt + load.new_tokens - 1); }

// Asserts that a request's first token comes from the very next step that is planned.
static minf_request *start_at_once(minf_engine *engine, int prompt, int max_tokens) {
  const int planned = fake.submits;
  minf_request *small = submit_ids(engine, text + MAX_JOB, prompt, "max-tokens=%d", max_tokens);
  while (count_new(small) == 0 && fake.collects <= planned) assert_ok(minf_step(engine));
  assert_int_equal(count_new(small), 1);
  return small;
}

static void a_small_request_is_in_the_next_step_whatever_is_ahead(void **state) {
  (void)state;
  static const struct {
    const char *engine;
    Load load;
    bool fills_cache;
  } cases[] = {
      {"sequences=64,step-tokens=64", {.count = 1, .prompt = 1000, .new_tokens = 1}, false},
      {"sequences=1,step-tokens=64", {.count = 1, .prompt = 1000, .new_tokens = 1}, true},
      {"sequences=1,cache-tokens=2048", {.count = 1, .prompt = 5, .new_tokens = 900}, false},
      {SERVER, {.count = 40, .prompt = 500, .new_tokens = 1, .is_one_job = true}, false},
      {SERVER, {.count = 40, .prompt = 500, .new_tokens = 1}, false},
      {SERVER, {.count = 40, .prompt = 500, .scores = true, .is_one_job = true}, false},
      {SERVER, {.count = 128, .prompt = 5, .new_tokens = 200, .is_one_job = true}, false},
      {SERVER, {.count = 128, .prompt = 5, .new_tokens = 200}, false},
      {SERVER, {.count = 256, .prompt = 3, .new_tokens = 9, .is_one_job = true}, false},
      {"sequences=64,cache-tokens=1024", {.count = 8, .prompt = 500, .new_tokens = 13}, true},
      {SERVER ",cache-tokens=1024", {.count = 20, .prompt = 60, .new_tokens = 300, .is_one_job = true}, true},
  };
  enum { PROBES = 5, PROBE_PROMPT = 7 };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    minf_engine *engine = open_engine(model, "%s", cases[i].engine);
    minf_request *requests[MAX_JOB];
    submit_load(requests, engine, cases[i].load);
    for (int probe = 0; probe < PROBES; probe++) {
      assert_ok(minf_step(engine));
      check_and_free(start_at_once(engine, PROBE_PROMPT, 1), 0);
      assert_true(probe > 0 || minf_engine_get(engine, "requests") > 0);
    }
    finish_load(requests, engine, cases[i].load);
    // No row is computed twice while the cache has room.
    if (!cases[i].fills_cache) assert_int_equal(fake.rows, rows_of(cases[i].load) + PROBES * PROBE_PROMPT);
    minf_engine_close(engine);
  }
}

static void a_chat_without_a_limit_passes_a_job_and_is_not_held_up_again(void **state) {
  (void)state;
  const Load loads[] = {{.count = 128, .prompt = 5, .new_tokens = 400, .is_one_job = true},
                        {.count = 100, .prompt = 400, .new_tokens = 1}};
  for (size_t i = 0; i < COUNT_OF(loads); i++) {
    minf_engine *engine = open_engine(model, SERVER ",cache-tokens=8192");
    minf_request *requests[MAX_JOB];
    submit_load(requests, engine, loads[i]);
    for (int step = 0; step < 10; step++) assert_ok(minf_step(engine));
    minf_request *chat = start_at_once(engine, 30, 900);
    const int started = fake.collects;
    check_and_free(finish(engine, chat), 0);
    assert_int_equal(fake.collects - started, 899);
    finish_load(requests, engine, loads[i]);
    minf_engine_close(engine);
  }
}

static void a_tiny_request_passes_those_that_passed_a_job(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=4,step-tokens=256");
  const Load job = {.count = 16, .prompt = 5, .new_tokens = 300, .is_one_job = true};
  const Load chats = {.count = 12, .prompt = 5, .new_tokens = 600};
  minf_request *of_job[MAX_JOB], *of_chats[MAX_JOB];
  submit_load(of_job, engine, job);
  assert_ok(minf_step(engine));
  submit_load(of_chats, engine, chats);
  for (int step = 0; step < 20; step++) assert_ok(minf_step(engine));
  assert_true(count_new(of_chats[3]) > count_new(of_job[0]));
  check_and_free(start_at_once(engine, 7, 1), 0);
  finish_load(of_job, engine, job);
  finish_load(of_chats, engine, chats);
  minf_engine_close(engine);
}

// The stream alone would fill every step, slot and page.
static void a_large_request_keeps_half_of_the_rows_under_a_stream_of_small_ones(void **state) {
  (void)state;
  static const char *const engines[] = {SERVER, "sequences=1,step-tokens=64",
                                        "sequences=8,cache-tokens=1024,step-tokens=8"};
  const Load loads[] = {{.count = 1, .prompt = 1000, .new_tokens = 1},
                        {.count = 1, .prompt = 200, .new_tokens = 800},
                        {.count = 30, .prompt = 500, .new_tokens = 20, .is_one_job = true}};
  enum { CLIENTS = 100, SMALL_PROMPT = 20, SMALL_NEW = 4, FIRST_CREDIT = 2048 };
  for (size_t i = 0; i < COUNT_OF(engines) * COUNT_OF(loads); i++) {
    const Load load = loads[i % COUNT_OF(loads)];
    minf_engine *engine = open_engine(model, "%s", engines[i / COUNT_OF(loads)]);
    minf_request *large[MAX_JOB], *small[CLIENTS] = {0};
    submit_load(large, engine, load);
    int served = 0, small_rows = 0;
    while (!minf_request_finish_reason(large[load.count - 1])) {
      for (int client = 0; client < CLIENTS; client++) {
        if (small[client] && !minf_request_finish_reason(small[client])) continue;
        served += small[client] != NULL;
        if (small[client]) check_and_free(small[client], 0);
        small[client] = submit_ids(engine, text + client, SMALL_PROMPT, "max-tokens=%d", SMALL_NEW);
      }
      assert_ok(minf_step(engine));
      // Once the last of them decodes beside the stream, it has a row in every step, which is all it can use.
      if (count_new(large[load.count - 1]) == 0) small_rows = served * (SMALL_PROMPT + SMALL_NEW);
      assert_true(small_rows <= rows_of(load) + 2 * FIRST_CREDIT);
      assert_true(fake.submits < 20000);
    }
    assert_true(served > 0);
    finish_load(large, engine, load);
    for (int client = 0; client < CLIENTS; client++) check_and_free(small[client], 0);
    minf_engine_close(engine);
  }
}

static void a_job_alone_runs_in_order_and_in_full_steps(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=64,step-tokens=%d", STEP_ROWS);
  minf_request *requests[100];
  int rows = 0;
  for (int i = 0; i < 100; i++) {
    const int prompt = i % 2 ? 3 : 700;
    requests[i] = submit_ids(engine, text + i, prompt, "max-tokens=1,job-tokens=35250");
    rows += prompt;
  }
  finish(engine, requests[1]);
  assert_int_equal(count_new(requests[0]), 1);
  assert_int_equal(count_new(requests[3]), 0);
  drain(engine);
  assert_int_equal(fake.submits, ceil_div(rows, STEP_ROWS));
  for (int i = 0; i < 100; i++) check_and_free(requests[i], 0);
  minf_engine_close(engine);
}

// Requests of very different sizes from 200 clients, as separate jobs and then as one, which nothing passes.
static void mixed_traffic_costs_under_three_percent_more(void **state) {
  (void)state;
  enum { CLIENTS = 200, REQUESTS = 5000 };  // so many that the order of the last few hardly counts
  static const char *const engines[] = {SERVER, SERVER ",cache-tokens=8192"};
  for (size_t i = 0; i < COUNT_OF(engines); i++) {
    int steps[2], rows[2];
    for (int is_one_job = 0; is_one_job < 2; is_one_job++) {
      minf_engine *engine = open_engine(model, "%s", engines[i]);
      minf_request *requests[CLIENTS] = {0};
      uint64_t seed = 5;
      for (int sent = 0; sent < REQUESTS;) {
        for (int client = 0; client < CLIENTS && sent < REQUESTS; client++) {
          if (requests[client] && !minf_request_finish_reason(requests[client])) continue;
          minf_request_free(requests[client]);
          const int prompt = 4 << random_below(&seed, 8), new_tokens = 2 << random_below(&seed, 8);
          requests[client] =
              submit_ids(engine, text + sent++ % MAX_JOB, prompt, "max-tokens=%d,private,job-tokens=%d",
                         new_tokens, is_one_job * INT32_MAX);
        }
        assert_ok(minf_step(engine));
      }
      drain(engine);
      for (int client = 0; client < CLIENTS; client++) check_and_free(requests[client], 0);
      steps[is_one_job] = fake.submits;
      rows[is_one_job] = fake.rows;
      minf_engine_close(engine);
    }
    assert_true(steps[0] <= 1.03 * steps[1] && rows[0] <= 1.03 * rows[1]);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_small_request_is_in_the_next_step_whatever_is_ahead),
      cmocka_unit_test(a_chat_without_a_limit_passes_a_job_and_is_not_held_up_again),
      cmocka_unit_test(a_tiny_request_passes_those_that_passed_a_job),
      cmocka_unit_test(a_large_request_keeps_half_of_the_rows_under_a_stream_of_small_ones),
      cmocka_unit_test(a_job_alone_runs_in_order_and_in_full_steps),
      cmocka_unit_test(mixed_traffic_costs_under_three_percent_more),
  };
  uint64_t seed = 3;
  for (size_t i = 0; i < COUNT_OF(text); i++) text[i] = random_below(&seed, FAKE_VOCABULARY);
  model = fake_model_open(&fake);
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  minf_model_close(model);
  return failures;
}
