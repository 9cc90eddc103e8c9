// The search, against a made-up GPU whose true times are known.
#include "kernels/sampling.h"
#include "tests/tune/support.h"
#include "tools/lab/tune/search.h"

enum { SHAPES = 6, OPS = 2 };
static const TunedOp ops[OPS] = {TUNED_UP, TUNED_ATTENTION};

// Shape i of an op has i threads, so the default, which has none, is shape 0.
typedef struct {
  double gains[OPS][SHAPES];  // shares of the step
  Result results[OPS][SHAPES];
  double noise, drift;                                   // of a sample; from one sample to the next
  int wins_from_rows, wins_from_tokens, wins_to_tokens;  // outside these, gains are losses
  bool wrong_together;
  uint64_t samples;
  Candidate candidates[OPS][SHAPES];
} Gpu;

static Result check(void *context, const TunedStep *shapes, TunedOp op, StepSize size, double *difference,
                    Error *error) {
  (void)op, (void)size;
  const Gpu *gpu = context;
  const int chosen[OPS] = {shapes->shapes[ops[0]].threads, shapes->shapes[ops[1]].threads};
  *difference = 0;
  error_set(error, ERROR_DEVICE, "made up");
  if (gpu->wrong_together && op == TUNED_HEAD && chosen[0]) return RESULT_WRONG;
  return gpu->results[0][chosen[0]] != RESULT_RIGHT ? gpu->results[0][chosen[0]] : gpu->results[1][chosen[1]];
}

static bool time_step(void *context, const TunedStep *shapes, StepSize size, double *seconds, Error *error) {
  (void)error;
  Gpu *gpu = context;
  gpu->samples++;
  *seconds = 1 + gpu->noise * ((double)(sampling_mix(gpu->samples) % 2001) / 1000 - 1);
  for (int i = 0; shapes && i < OPS; i++) {
    const int chosen = shapes->shapes[ops[i]].threads;
    const bool loses = size.rows < gpu->wins_from_rows || size.longest < gpu->wins_from_tokens ||
                       (gpu->wins_to_tokens && size.longest > gpu->wins_to_tokens);
    assert_int_equal(gpu->results[i][chosen], RESULT_RIGHT);
    assert_true(tuned_step_covers(shapes, size));
    *seconds += gpu->gains[i][chosen] * (loses ? 4 : -1);
  }
  *seconds *= 1 - gpu->drift * (double)(gpu->samples % 1000);
  return true;
}

static Search prepared(Gpu *gpu) {
  Search search = {.size = {16, 16, 256}, .least_rows = 5, .most_tokens = 2048, .sweep_count = OPS};
  for (int i = 0; i < OPS; i++) {
    search.sweeps[i] = (OpSweep){ops[i], gpu->candidates[i], SHAPES};
    for (int j = 0; j < SHAPES; j++) gpu->candidates[i][j].shape = (LaunchShape){LAUNCH_ROWS, .threads = j};
  }
  return search;
}

static Search searched(Gpu *gpu) {
  Search search = prepared(gpu);
  Error error;
  assert_true(search_run(&search, &(Judge){gpu, check, time_step}, &error));
  return search;
}

static void assert_winners(const Search *search, int up, int attention) {
  assert_int_equal(search->winners.shapes[TUNED_UP].threads, up);
  assert_int_equal(search->winners.shapes[TUNED_ATTENTION].threads, attention);
  assert_int_equal(has_winners(&search->winners), up || attention);
  assert_int_equal(search->tuned_seconds < search->default_seconds, up || attention);
}

static void test_the_fastest_of_each_op_win(void **state) {
  (void)state;
  Gpu gpu = {.gains = {{0, 0.02, -0.3, 0.1, 0.05}, {0, -0.01, 0.03}}, .noise = 0.002};
  const Search search = searched(&gpu);
  assert_winners(&search, 3, 2);
  assert_ptr_equal(sweep_best(&search.sweeps[0]), &gpu.candidates[0][3]);
  assert_ptr_equal(sweep_worst(&search.sweeps[0]), &gpu.candidates[0][2]);
  assert_float_equal(search.tuned_seconds, 0.87, 0.003);
  assert_true(search.winners.decodes && search.winners.min_rows == 5 && search.winners.max_rows == 16);
}

static void test_wrong_and_unusable_shapes_never_win(void **state) {
  (void)state;
  Gpu gpu = {.gains = {{0, 0.5, 0.4, 0.1}}, .results = {{RESULT_RIGHT, RESULT_WRONG, RESULT_UNUSABLE}}};
  Search search = searched(&gpu);
  assert_winners(&search, 3, 0);
  assert_ptr_equal(sweep_best(&search.sweeps[0]), &gpu.candidates[0][3]);
  assert_string_equal(search.unusable.message, "made up");
  gpu.wrong_together = true;
  search = searched(&gpu);
  assert_winners(&search, 0, 0);
}

static void test_noise_and_drift_are_no_gain(void **state) {
  (void)state;
  int fooled = 0;
  for (uint64_t seed = 0; seed < 1000; seed++) {
    Gpu gpu = {.noise = 0.05, .drift = seed % 2 ? 0.002 : 0, .samples = 1000 * seed};
    const Search search = searched(&gpu);
    fooled += has_winners(&search.winners);
  }
  assert_in_range(fooled, 0, 2);
  Gpu slight = {.gains = {{0, 0.002}}};
  const Search search = searched(&slight);
  assert_winners(&search, 0, 0);
}

static void test_winners_reach_only_as_far_as_they_win(void **state) {
  (void)state;
  Gpu gpu = {.gains = {{0, 0.1}, {0, 0.1}}, .wins_from_rows = 11};
  Search search = searched(&gpu);
  assert_winners(&search, 1, 1);
  assert_int_equal(search.winners.min_rows, 12);
  assert_true(search.winners.min_tokens == 0 && search.winners.max_tokens == 0);
  gpu.wins_from_tokens = 65;
  gpu.wins_to_tokens = 1000;
  search = searched(&gpu);
  assert_winners(&search, 1, 1);
  assert_true(search.winners.min_tokens == 65 && search.winners.max_tokens == 512);
  gpu.gains[1][1] = 0.01;
  search = searched(&gpu);
  assert_winners(&search, 1, 0);
}

static void test_an_old_winner_that_loses_is_dropped(void **state) {
  (void)state;
  Gpu gpu = {.gains = {{0, -0.1, -0.2, -0.2, -0.2, -0.2}, {0, 0.2}}};
  Search search = prepared(&gpu);
  search.winners.shapes[TUNED_UP] = gpu.candidates[0][1].shape;
  Error error;
  assert_true(search_run(&search, &(Judge){&gpu, check, time_step}, &error));
  assert_winners(&search, 0, 1);
}

static bool stop_at_third(void *context, const OpSweep *sweep, size_t done) {
  (void)context, (void)sweep;
  return done < 2;
}

static void test_failures_end_the_search(void **state) {
  (void)state;
  static const struct {
    int shape;
    Result result;
    ErrorKind kind;
  } cases[] = {
      {1, RESULT_FAILED, ERROR_DEVICE}, {0, RESULT_WRONG, ERROR_NUMERIC}, {0, RESULT_RIGHT, ERROR_CANCELLED}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Gpu gpu = {0};
    gpu.results[0][cases[i].shape] = cases[i].result;
    Search search = prepared(&gpu);
    search.proceed = stop_at_third;
    Error error;
    assert_false(search_run(&search, &(Judge){&gpu, check, time_step}, &error));
    assert_int_equal(error.kind, cases[i].kind);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_the_fastest_of_each_op_win),
      cmocka_unit_test(test_wrong_and_unusable_shapes_never_win),
      cmocka_unit_test(test_noise_and_drift_are_no_gain),
      cmocka_unit_test(test_winners_reach_only_as_far_as_they_win),
      cmocka_unit_test(test_an_old_winner_that_loses_is_dropped),
      cmocka_unit_test(test_failures_end_the_search),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
