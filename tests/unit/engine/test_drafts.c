// What is drafted, and how drafts are scheduled on a device that keeps four steps in flight.
#include <string.h>

#include "engine/base/memory.h"
#include "engine/request.h"
#include "kernels/lookup.h"
#include "tests/unit/engine/fake.h"

static Fake fake;
static minf_model *model;
static const int32_t CYCLE[] = {X, E, N, D, Y, X, E, N, D, Y, X, E, N, D, Y, X, E, N, D, Y, X, E, N, D, Y};

static int open_fake(void **state) {
  (void)state;
  model = fake_model_open(&fake);
  fake_period = 5;
  return 0;
}

static int close_fake(void **state) {
  (void)state;
  minf_model_close(model);
  return 0;
}

static minf_request *submit_cycle(minf_engine *engine, int max_tokens) {
  return submit_ids(engine, CYCLE, COUNT_OF(CYCLE), "max-tokens=%d,logprobs", max_tokens);
}

static void lookup_copies_from_the_longest_match_and_then_the_latest(void **state) {
  (void)state;
  static const struct {
    const char *text, *drafts;
    int match;
  } cases[] = {{"abc1xbc2abc", "1xbc", 3},
               {"ab1ab2ab", "2ab2", 2},
               {"aaa", "aaaa", 2},
               {"abc", "cccc", 0},
               {"a", "aaaa", 0},
               {"ba1ca", "1ca1", 1},
               {"abcdefghijklmnopq1bcdefghijklmnopq2abcdefghijklmnopq", "2abc", LONGEST_MATCH}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    int32_t tokens[PAGE_TOKENS];
    const LookupText text = {.tokens = tokens, .length = (int)strlen(cases[i].text)};
    for (int j = 0; j < text.length; j++) tokens[j] = (unsigned char)cases[i].text[j];
    const uint64_t key = lookup_best_key(&text);
    assert_int_equal(lookup_match(key), cases[i].match);
    for (int j = 0; j < 4; j++) assert_int_equal(lookup_draft(&text, key, j), cases[i].drafts[j]);
  }
}

static void steps_stay_queued_while_they_draft(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, "speculate=auto");
  minf_request *request = submit_cycle(engine, 600);
  while (count_new(request) < 500) {
    assert_ok(minf_step(engine));
    if (count_new(request) > 1)
      assert_int_equal(minf_engine_get(engine, "steps_in_flight"), MAX_STEPS_IN_FLIGHT - 1);
  }
  drain(engine);
  assert_true(fake.followers > 50 && fake.device_lookups > 50);
  assert_true(minf_engine_get(engine, "steps") < 300);
  assert_int_equal(minf_engine_get(engine, "steps") + minf_engine_get(engine, "accepted_tokens"), 600);
  assert_int_equal(fake.rows, COUNT_OF(CYCLE) - 1 + minf_engine_get(engine, "steps") +
                                  minf_request_get(request, "drafted_tokens"));
  check_and_free(request, COUNT_OF(CYCLE));
  minf_engine_close(engine);
}

static int64_t drafts_for(const char *speculate, int sequences) {
  minf_engine *engine = open_engine(model, "speculate=%s,sequences=%d", speculate, sequences);
  minf_request *requests[FAKE_MAX_SEQUENCES];
  for (int i = 0; i < sequences; i++) requests[i] = submit_cycle(engine, 500);
  drain(engine);
  const int64_t drafted = minf_request_get(requests[0], "drafted_tokens");
  for (int i = 0; i < sequences; i++) check_and_free(requests[i], COUNT_OF(CYCLE));
  minf_engine_close(engine);
  return drafted;
}

static void auto_drafts_less_as_the_batch_grows_or_matches_fail(void **state) {
  (void)state;
  assert_in_range(drafts_for("auto", 16), 1, drafts_for("auto", 1) - 1);
  assert_int_equal(drafts_for("auto", 64), 0);
  assert_true(drafts_for("7", 64) > 400);
  fake_period = 0;
  assert_true(drafts_for("auto", 1) < 50 && drafts_for("7", 1) > 1000);
}

// Each row's biases must be those of its true position, which the host does not know.
static void no_step_has_rows_on_both_sides_of_min_tokens(void **state) {
  (void)state;
  for (int least = 2; least < 60; least++) {
    minf_engine *engine = open_engine(model, "speculate=6");
    fake.ban_length = (int)COUNT_OF(CYCLE) + least;
    check_and_free(run_ids(engine, CYCLE, COUNT_OF(CYCLE), "max-tokens=70,min-tokens=%d", least), 0);
    assert_true(minf_engine_get(engine, "accepted_tokens") > 0);
    minf_engine_close(engine);
  }
}

static void a_format_drafts_the_text_that_it_forces(void **state) {
  (void)state;
  static const int32_t script[] = {N, XE, DY, N, D, D, E, N, N};
  fake.script = script;
  fake.script_length = COUNT_OF(script);
  minf_engine *engine = open_engine(model, "speculate=auto");
  minf_request *request = run_ids(engine, (int32_t[]){LEAD, TRAIL}, 2, "regex=NxEDyN[DE]DENN");
  assert_text(request, "NxEDyNDDENN");
  // The choice is never a draft, and nor is the last token.
  assert_int_equal(minf_engine_get(engine, "steps"), 3);
  assert_int_equal(minf_request_get(request, "drafted_tokens"), 6);
  assert_int_equal(minf_request_get(request, "accepted_tokens"), 6);
  minf_request_free(request);
  minf_engine_close(engine);
}

static void drafts_never_come_from_another_request(void **state) {
  (void)state;
  static const int32_t script[] = {X, E, N, D, Y};
  minf_engine *engine = open_engine(model, "speculate=7,prefix-reuse");
  minf_request_free(finish(engine, submit_cycle(engine, 100)));
  drain(engine);
  fake.script = script;
  fake.script_length = COUNT_OF(script);
  minf_request *request = run_ids(engine, (int32_t[]){XE}, 1, "max-tokens=5");
  assert_int_equal(minf_request_get(request, "drafted_tokens"), 0);
  minf_request_free(request);
  minf_engine_close(engine);
}

static void every_page_comes_back_whatever_ends_a_draft(void **state) {
  (void)state;
  enum { CANCEL, FREE, NOT_FINITE, LAUNCH_FAILS, KERNEL_FAILS, WAYS };
  static const int32_t script[] = {TOKEN_NOT_FINITE};
  for (int round = 0; round < 12 * WAYS; round++) {
    const int way = round % WAYS;
    fake.failing_submit = fake.failing_collect = 0;
    minf_engine *engine = open_engine(model, "speculate=15,sequences=2,prefix-reuse");
    minf_request *ended = submit_cycle(engine, 900), *other = submit_cycle(engine, 400);
    for (int i = 0; i < 2 + round / WAYS; i++) assert_ok(minf_step(engine));
    while (ended->sequence.unverified == 0) assert_ok(minf_step(engine));
    if (way == CANCEL) minf_request_cancel(ended);
    if (way == FREE) minf_request_free(ended);
    fake.script = script;
    fake.script_length = way == NOT_FINITE;
    if (way == LAUNCH_FAILS) fake.failing_submit = fake.submits + 1;
    if (way == KERNEL_FAILS) fake.failing_collect = fake.collects + 1;
    assert_int_equal(minf_step(engine), way >= LAUNCH_FAILS ? MINF_ERROR_DEVICE : MINF_OK);
    drain(engine);
    if (way != FREE) {
      assert_string_equal(minf_request_finish_reason(ended), way == CANCEL ? "cancelled" : "error");
      check_and_free(ended, COUNT_OF(CYCLE));
    }
    assert_string_equal(minf_request_finish_reason(other), way >= LAUNCH_FAILS ? "error" : "length");
    check_and_free(other, COUNT_OF(CYCLE));
    minf_engine_close(engine);
  }
}

static void the_option_takes_only_its_values(void **state) {
  (void)state;
  static const char *const refused[] = {"16", "-1", "on", "", "3.5", "auto,off", "99999999999999999999"};
  minf_options *options = make_options("speculate=0");
  for (size_t i = 0; i < COUNT_OF(refused); i++)
    assert_fails(minf_options_set(options, "speculate", refused[i]), MINF_ERROR_USAGE,
                 "off, auto, or a number up to 15");
  minf_options_free(options);
  assert_int_equal(drafts_for("0", 1), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_fake, close_fake)

int main(void) {
  const struct CMUnitTest tests[] = {TEST(lookup_copies_from_the_longest_match_and_then_the_latest),
                                     TEST(steps_stay_queued_while_they_draft),
                                     TEST(auto_drafts_less_as_the_batch_grows_or_matches_fail),
                                     TEST(no_step_has_rows_on_both_sides_of_min_tokens),
                                     TEST(a_format_drafts_the_text_that_it_forces),
                                     TEST(drafts_never_come_from_another_request),
                                     TEST(every_page_comes_back_whatever_ends_a_draft),
                                     TEST(the_option_takes_only_its_values)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
