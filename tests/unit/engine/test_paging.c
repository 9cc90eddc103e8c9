// Growth, preemption and the reuse of prefixes, seen from the fake device.
#include <string.h>

#include "engine/base/memory.h"
#include "engine/pages.h"
#include "tests/unit/engine/fake.h"

static Fake fake;
static minf_model *model;
static int32_t text[FAKE_CONTEXT];

static int64_t figure(minf_engine *engine, const char *key) { return minf_engine_get(engine, key); }

// Runs a prompt for one token, and returns how much of it was reused.
static int64_t reused_by(minf_engine *engine, const int32_t *ids, size_t count) {
  const int rows = fake.rows;
  minf_request *request = run_ids(engine, ids, count, "max-tokens=1");
  const int64_t reused = minf_request_get(request, "reused_tokens");
  assert_int_equal(fake.rows - rows, count - reused);
  check_and_free(request, 0);
  return reused;
}

static void pages_are_taken_as_a_sequence_grows(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=8,cache-tokens=1024");
  minf_request *requests[8];
  for (int i = 0; i < 8; i++) requests[i] = submit_ids(engine, text + i, 10, "max-tokens=1000");
  assert_ok(minf_step(engine));
  assert_int_equal(fake.log[0].sequence_count, 8);
  assert_int_equal(figure(engine, "free_cache_tokens"), 512);
  for (int i = 0; i < 70; i++) assert_ok(minf_step(engine));
  assert_int_equal(figure(engine, "free_cache_tokens"), 0);
  for (int i = 0; i < 8; i++) minf_request_cancel(requests[i]);
  for (int i = 0; i < MAX_STEPS_IN_FLIGHT - 1; i++) {
    assert_int_equal(figure(engine, "free_cache_tokens"), 0);
    assert_ok(minf_step(engine));
  }
  assert_int_equal(figure(engine, "free_cache_tokens"), 1024);
  assert_int_equal(figure(engine, "preemptions"), 0);
  for (int i = 0; i < 8; i++) check_and_free(requests[i], 0);
  minf_engine_close(engine);
}

static void the_newest_is_preempted_and_resumes_before_later_ones(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=3,context=256,cache-tokens=256");
  minf_request *old = submit_ids(engine, text, 60, "max-tokens=150");
  minf_request *young = submit_ids(engine, text + 1, 30, "max-tokens=150,score-from=1");
  minf_request *late = submit_ids(engine, text + 2, 130, "max-tokens=1");
  finish(engine, old);
  assert_int_equal(fake.submits, 150);  // it never sat a step out
  assert_int_equal(figure(engine, "preemptions"), 1);
  assert_int_equal(count_new(young), 69);
  finish(engine, young);
  assert_int_equal(count_new(young), 150);
  assert_int_equal(count_new(late), 0);
  drain(engine);
  assert_int_equal(fake.rows, 209 + 179 + 98 + 130);  // 98 rows twice
  check_and_free(old, 0);
  check_and_free(young, 1);
  check_and_free(late, 0);
  minf_engine_close(engine);
}

static void a_page_stays_free_for_each_sequence_that_grows(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=4,context=256,cache-tokens=256");
  minf_request *requests[4];
  for (int i = 0; i < 4; i++) requests[i] = submit_ids(engine, text + i, 60, "max-tokens=20");
  drain(engine);
  assert_int_equal(fake.log[0].sequence_count, 2);
  assert_int_equal(figure(engine, "preemptions"), 0);
  for (int i = 0; i < 4; i++) check_and_free(requests[i], 0);
  minf_engine_close(engine);
}

static void a_context_for_every_sequence_never_preempts(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "sequences=3,context=128");
  minf_request *requests[12];
  for (int i = 0; i < 12; i++) requests[i] = submit_ids(engine, text, 55 + i, "max-tokens=%d", 40 + i);
  drain(engine);
  assert_int_equal(figure(engine, "preemptions") + figure(engine, "reused_tokens"), 0);
  for (int i = 0; i < 12; i++) check_and_free(requests[i], 0);
  minf_engine_close(engine);
}

static void a_next_turn_skips_the_prompt_and_the_reply(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "prefix-reuse");
  minf_request *turn = run_ids(engine, text, 70, "max-tokens=123");  // the last token has no row
  int32_t chat[200] = {0};
  memcpy(chat, minf_request_tokens(turn, NULL, NULL), 193 * sizeof *chat);
  check_and_free(turn, 0);
  assert_int_equal(reused_by(engine, chat, 200), 192);
  assert_int_equal(reused_by(engine, chat, 192), 128);  // the last row gives the logits
  chat[127] ^= 1;
  assert_int_equal(reused_by(engine, chat, 200), 64);
  assert_int_equal(reused_by(engine, chat + 64, 100), 0);  // a page's equal, at another position
  assert_int_equal(figure(engine, "reused_tokens"), 192 + 128 + 64);
  assert_int_equal(minf_request_get(NULL, "reused_tokens"), -1);
  minf_engine_close(engine);
}

static void scored_rows_are_never_skipped(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "prefix-reuse");
  static const int cases[][2] = {{1, 0}, {64, 0}, {65, 64}, {199, 192}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    minf_request *request = run_ids(engine, text, 200, "max-tokens=0,score-from=%d", cases[i][0]);
    assert_int_equal(minf_request_get(request, "reused_tokens"), cases[i][1]);
    check_and_free(request, cases[i][0]);
  }
  minf_engine_close(engine);
}

static void a_burst_computes_its_common_prefix_once(void **state) {
  (void)state;
  for (int chunk = 0; chunk <= 100; chunk += 100) {
    minf_engine *engine =
        open_engine(model, "prefix-reuse,sequences=8,cache-tokens=1024,chunk-tokens=%d", chunk);
    minf_request *requests[8];
    for (int i = 0; i < 8; i++) requests[i] = submit_ids(engine, text, 513 + i, "max-tokens=20");
    drain(engine);
    assert_int_equal(figure(engine, "reused_tokens"), 7 * 512);
    assert_int_equal(fake.log[10].sequence_count, 8);  // in a cache that holds less than two of them apart
    for (int i = 0; i < 8; i++) check_and_free(requests[i], 0);
    minf_engine_close(engine);
  }
}

static void the_least_recently_used_page_goes_first(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "prefix-reuse,context=256,cache-tokens=384");
  assert_int_equal(reused_by(engine, text, 129), 0);
  assert_int_equal(reused_by(engine, text + 1, 129), 0);
  assert_int_equal(reused_by(engine, text, 129), 128);
  assert_int_equal(reused_by(engine, text + 2, 129), 0);  // evicts one page: the second prompt's last
  assert_int_equal(reused_by(engine, text, 129), 128);
  assert_int_equal(reused_by(engine, text + 1, 129), 64);
  minf_engine_close(engine);
}

// With one page there is one bucket, so only the comparison tells pages apart.
static void the_index_compares_tokens_and_what_came_before(void **state) {
  (void)state;
  PagePool pool;
  Error error;
  assert_true(pages_open(&pool, 1, &error));
  const Prefix first = pages_index(&pool, pages_take(&pool), EMPTY_PREFIX, text, 0);
  assert_int_equal(pages_find(&pool, EMPTY_PREFIX, text), 0);
  assert_int_equal(pages_find(&pool, EMPTY_PREFIX, text + 1), NO_PAGE);
  assert_int_equal(pages_find(&pool, first, text), NO_PAGE);
  pages_release(&pool, 0);
  assert_int_equal(pages_take(&pool), 0);
  assert_int_equal(pages_find(&pool, EMPTY_PREFIX, text), NO_PAGE);
  assert_int_not_equal(pages_index(&pool, 0, EMPTY_PREFIX, text + 1, 0), first);
  pages_close(&pool);
}

enum { TRAFFIC_CONTEXT = 320 };

typedef struct {
  minf_request *request;
  int score_from;
  int32_t last[TRAFFIC_CONTEXT + 1];  // the tokens of its last request
  size_t last_count;
} Client;

// A prompt continues the client's last request, or is one of three texts with perhaps one token changed.
static void submit_at_random(Client *client, minf_engine *engine, uint64_t *seed) {
  int count = 1 + random_below(seed, 200);
  if (client->last_count && random_below(seed, 2)) {
    count = min_int((int)client->last_count, TRAFFIC_CONTEXT);
  } else {
    memcpy(client->last, text + random_below(seed, 3), count * sizeof *text);
    if (random_below(seed, 2)) client->last[random_below(seed, count)] ^= 1;
  }
  client->score_from = random_below(seed, 3) ? 0 : 1 + random_below(seed, count);
  const int tokens = random_below(seed, 4) ? random_below(seed, 200) : 0,
            top = client->score_from ? random_below(seed, 5) : 0;
  const bool distributions = client->score_from && random_below(seed, 4) == 0;
  const bool stops = random_below(seed, 4) == 0;
  client->request =
      submit_ids(engine, client->last, count, "max-tokens=%d,score-from=%d,top-logprobs=%d%s%s", tokens,
                 client->score_from, top, distributions ? ",distributions" : "", stops ? ",stop=Dy" : "");
}

static void act_at_random(Client *client, minf_engine *engine, uint64_t *seed) {
  if (!client->request) {
    submit_at_random(client, engine, seed);
  } else if (minf_request_finish_reason(client->request) || random_below(seed, 100) == 0) {
    const int32_t *ids = minf_request_tokens(client->request, NULL, &client->last_count);
    memcpy(client->last, ids, client->last_count * sizeof *ids);
    check_and_free(client->request, client->score_from);
    client->request = NULL;
  } else if (random_below(seed, 100) == 0) {
    minf_request_cancel(client->request);
  }
}

// Returns the drafts that were accepted. The rounds take the values of "speculate" in turn.
static int64_t run_random_traffic(const char *const speculate[4], int rounds) {
  int64_t accepted = 0;
  int64_t preemptions[2] = {0}, reused[2] = {0};
  for (uint64_t round = 0; round < (uint64_t)rounds; round++) {
    uint64_t seed = round << 32;
    const int sequences = 1 + random_below(&seed, 8), rows = 1 + random_below(&seed, 300);
    const int chunk = random_below(&seed, 3) * 37, cache = TRAFFIC_CONTEXT + random_below(&seed, 700);
    const bool reuses = round % 3;
    minf_engine *engine = open_engine(
        model,
        "context=%d,sequences=%d,step-tokens=%d,chunk-tokens=%d,cache-tokens=%d,prefix-reuse=%s,speculate=%s",
        TRAFFIC_CONTEXT, sequences, rows, chunk, cache, reuses ? "on" : "off", speculate[round / 6 % 4]);
    Client clients[12] = {0};
    for (int turn = 0; turn < 1200; turn++) {
      act_at_random(&clients[random_below(&seed, COUNT_OF(clients))], engine, &seed);
      assert_ok(minf_step(engine));
    }
    if (round % 2) drain(engine);
    preemptions[reuses] += figure(engine, "preemptions");
    reused[reuses] += figure(engine, "reused_tokens");
    accepted += figure(engine, "accepted_tokens");
    minf_engine_close(engine);  // otherwise with steps in flight
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
      if (!clients[i].request) continue;
      assert_non_null(minf_request_finish_reason(clients[i].request));
      minf_request_cancel(clients[i].request);
      check_and_free(clients[i].request, clients[i].score_from);
    }
  }
  assert_true(preemptions[false] > rounds / 6 && preemptions[true] > rounds / 6);
  assert_true(reused[false] == 0 && reused[true] > 20000 * rounds / 120);
  return accepted;
}

static void random_traffic_gives_each_request_its_own_results(void **state) {
  (void)state;
  assert_int_equal(run_random_traffic((const char *[]){"off", "off", "off", "off"}, 120), 0);
}

// A later turn that found a rejected draft in a shared page would get other results.
static void so_does_random_traffic_with_drafts(void **state) {
  (void)state;
  fake_period = 5;
  assert_true(run_random_traffic((const char *[]){"1", "4", "15", "auto"}, 24) > 4000);
  fake_period = 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(pages_are_taken_as_a_sequence_grows),
      cmocka_unit_test(the_newest_is_preempted_and_resumes_before_later_ones),
      cmocka_unit_test(a_page_stays_free_for_each_sequence_that_grows),
      cmocka_unit_test(a_context_for_every_sequence_never_preempts),
      cmocka_unit_test(a_next_turn_skips_the_prompt_and_the_reply),
      cmocka_unit_test(scored_rows_are_never_skipped),
      cmocka_unit_test(a_burst_computes_its_common_prefix_once),
      cmocka_unit_test(the_least_recently_used_page_goes_first),
      cmocka_unit_test(the_index_compares_tokens_and_what_came_before),
      cmocka_unit_test(random_traffic_gives_each_request_its_own_results),
      cmocka_unit_test(so_does_random_traffic_with_drafts),
  };
  uint64_t seed = 2;
  for (size_t i = 0; i < COUNT_OF(text); i++) text[i] = random_below(&seed, FAKE_VOCABULARY);
  model = fake_model_open(&fake);
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  minf_model_close(model);
  return failures;
}
