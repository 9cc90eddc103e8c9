// Draws over many seeds come from exactly the tokens that the cuts keep, in the right proportions;
// and biases and penalties move a choice as their formula says.
#include <math.h>
#include <stdlib.h>

#include "engine/api/model.h"
#include "engine/base/memory.h"
#include "tests/unit/engine/support.h"

enum { VOCABULARY = 2049, DRAWS = 1500, PROMPT = 12 };

typedef struct {
  double temperature;
  int top_k;
  double top_p, min_p;
} Cuts;

typedef struct {
  double probability;
  int id, draws;
} Token;

static const char *device;

static int by_probability(const void *a, const void *b) {
  const double left = ((const Token *)a)->probability, right = ((const Token *)b)->probability;
  return (left < right) - (left > right);
}

static void normalise(Token *tokens, int count) {
  double total = 0;
  for (int i = 0; i < count; i++) total += tokens[i].probability;
  for (int i = 0; i < count; i++) tokens[i].probability /= total;
}

// Sorts the tokens, and returns how many of the first are kept.
static int apply_cuts(Token *tokens, const float *logprobs, Cuts cuts) {
  for (int id = 0; id < VOCABULARY; id++) tokens[id] = (Token){exp(logprobs[id] / cuts.temperature), id, 0};
  qsort(tokens, VOCABULARY, sizeof *tokens, by_probability);
  const int survivors = cuts.top_k ? cuts.top_k : VOCABULARY;
  normalise(tokens, survivors);
  int kept = 0;
  double mass = 0;
  while (kept < survivors && mass < cuts.top_p &&
         tokens[kept].probability >= cuts.min_p * tokens[0].probability) {
    mass += tokens[kept++].probability;
  }
  normalise(tokens, kept);
  return kept;
}

static void draw(Token *tokens, int kept, minf_engine *engine, Cuts cuts) {
  static minf_request *requests[DRAWS];
  for (int seed = 0; seed < DRAWS; seed++) {
    requests[seed] = submit_ids(engine, (int32_t[]){PROMPT}, 1,
                                "max-tokens=1,seed=%d,temperature=%g,top-k=%d,top-p=%g,min-p=%g", seed,
                                cuts.temperature, cuts.top_k, cuts.top_p, cuts.min_p);
  }
  for (int seed = 0; seed < DRAWS; seed++) {
    size_t count = 0;
    const int32_t id = *new_tokens(finish(engine, requests[seed]), &count);
    int place = 0;
    while (place < kept && tokens[place].id != id) place++;
    assert_true(place < kept);
    tokens[place].draws++;
    minf_request_free(requests[seed]);
  }
}

// Pearson's statistic, over runs of tokens that each expect at least 10 draws, within 5 standard deviations.
static void assert_proportions(const Token *tokens, int kept) {
  double statistic = 0, expected = 0, found = 0;
  int bins = 0;
  for (int i = 0; i < kept; i++) {
    expected += DRAWS * tokens[i].probability;
    found += tokens[i].draws;
    assert_true(tokens[i].draws > 0 || DRAWS * tokens[i].probability < 10);
    if (expected < 10) continue;
    statistic += (found - expected) * (found - expected) / expected;
    expected = found = 0;
    bins++;
  }
  assert_true(bins >= 3);
  assert_near(statistic, bins - 1, 5 * sqrt(2.0 * bins));
}

static void draws_follow_the_cut_distribution(void **state) {
  (void)state;
  static const Cuts cases[] = {
      {1, 0, 1, 0}, {2, 7, 1, 0}, {1.2, 0, 0.4, 0}, {1, 0, 1, 0.2}, {0.7, 12, 0.8, 0.01}};
  static Token tokens[VOCABULARY];
  minf_model *model = open_model(TINY, "device=%s,dtype=f32", device);
  minf_engine *engine = open_engine(model, "sequences=64,context=64");
  minf_request *request = run_ids(engine, (int32_t[]){PROMPT}, 1, "max-tokens=1,distributions");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const int kept = apply_cuts(tokens, minf_request_distribution(request, 0), cases[i]);
    // With a cut, the last kept token is likely enough that losing it would show.
    assert_true(i == 0 || DRAWS * tokens[kept - 1].probability >= 10);
    draw(tokens, kept, engine, cases[i]);
    assert_proportions(tokens, kept);
  }
  minf_request_free(request);
  minf_engine_close(engine);
  minf_model_close(model);
}

// Replays each greedy choice from the distribution that was reported for it, which must be the model's own.
static void biases_and_penalties_follow_their_formula(void **state) {
  (void)state;
  enum { GIVEN = 4, NEW = 90, FAVOURED = 300, HOLE = 301 };
  minf_model *model = open_model(TINY, "device=%s,dtype=f32,threads=1", device);
  model->holes[model->hole_count++] = HOLE;
  minf_engine *engine = open_engine(model, "context=128");
  minf_request *request = run_ids(
      engine, (int32_t[GIVEN]){PROMPT, FAVOURED, FAVOURED, FAVOURED}, GIVEN,
      "max-tokens=%d,ignore-eos,distributions,presence-penalty=-1,frequency-penalty=1.5,logit-bias=%d:-9,"
      "logit-bias=%d:15,logit-bias=%d:100",
      NEW, FAVOURED, FAVOURED, HOLE);
  size_t count = 0;
  const int32_t *ids = new_tokens(request, &count);
  assert_int_equal(count, NEW);
  int times[VOCABULARY] = {0};
  for (size_t i = 0; i < count; times[ids[i++]]++) {
    const float *logprobs = minf_request_distribution(request, i);
    double best = -INFINITY, chosen = 0;
    for (int id = 0; id < VOCABULARY; id++) {
      const double value = logprobs[id] + (times[id] ? 1 - 1.5 * times[id] : 0) + (id == FAVOURED ? 15 : 0);
      if (id != HOLE) best = fmax(best, value);
      if (id == ids[i]) chosen = value;
    }
    assert_near(chosen, best, 1e-4);
  }
  assert_in_range(times[FAVOURED], 3, NEW / 4);
  minf_request_free(request);
  minf_engine_close(engine);
  minf_model_close(model);
}

int main(int argc, char **argv) {
  device = device_under_test(argc, argv);
  const struct CMUnitTest tests[] = {cmocka_unit_test(draws_follow_the_cut_distribution),
                                     cmocka_unit_test(biases_and_penalties_follow_their_formula)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
