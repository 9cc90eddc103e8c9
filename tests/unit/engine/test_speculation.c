// Speculation changes no result of a real model. On the CPU that holds bit for bit. A GPU orders its sums by
// the step's rows, so its results are compared with the CPU's in f32, and 16-bit results with the text's own
// scores.
#include <string.h>

#include "engine/base/memory.h"
#include "tests/unit/engine/support.h"

#ifdef EMULATED
enum { NEW_TOKENS = 14 };
#define ENGINE "graphs=off,gemm=auto,context=192"
#define MANY "4"
static const char *const VALUES[] = {MANY};
#else
enum { NEW_TOKENS = 100 };
#define ENGINE "context=192"
#define MANY "15"
static const char *const VALUES[] = {"1", "3", MANY, "auto"};
#endif

// The model goes on repeating it for a while, and soon enters the second page.
#define LINE " I am sure, sir, that you are very good."
#define PROMPT LINE LINE LINE LINE LINE

static const char *const REQUESTS[] = {
    "temperature=0",
    "temperature=0.3,seed=1,top-k=20,top-p=0.9,repetition-penalty=0.8",
    "presence-penalty=-2,frequency-penalty=0.4,logit-bias=11:1",
    "regex=( I am sure. sir. that (you|we) are very (good|kind)\\.)+,top-logprobs=3",
    "stop=very good,min-tokens=9,stop-token=13",
#ifndef EMULATED
    "temperature=0.7,seed=2,repetition-penalty=0.7,score-from=5",
    "temperature=0.4,seed=3,min-p=0.05,min-tokens=41,stop=sir",
    "json-schema={\"enum\":[{\"what she said to him\":\"that it was a very fine morning\"}]}",
#endif
};
enum { COUNT = COUNT_OF(REQUESTS) };

static const char *device;

static minf_request *submit(minf_engine *engine, const char *settings) {
  return submit_text(engine, PROMPT, "max-tokens=%d,%s", NEW_TOKENS, settings);
}

static void run_all(minf_request *requests[COUNT], minf_engine *engine, const char *scores) {
  for (int i = 0; i < COUNT; i++)
    requests[i] = submit_text(engine, PROMPT, "max-tokens=%d,%s,%s", NEW_TOKENS, REQUESTS[i], scores);
  drain(engine);
  int64_t drafted = 0, accepted = 0;
  for (int i = 0; i < COUNT; i++) {
    drafted += minf_request_get(finish(engine, requests[i]), "drafted_tokens");
    accepted += minf_request_get(requests[i], "accepted_tokens");
  }
  assert_int_equal(minf_engine_get(engine, "drafted_tokens"), drafted);
  assert_int_equal(minf_engine_get(engine, "accepted_tokens"), accepted);
  minf_engine_close(engine);
}

static void free_all(minf_request *requests[COUNT]) {
  for (int i = 0; i < COUNT; i++) minf_request_free(requests[i]);
}

static void assert_same_results(const minf_request *found, const minf_request *expected) {
  const double tolerance = strcmp(device, "cpu") == 0 ? 0 : 1e-3;
  size_t count = 0, expected_count = 0;
  const int32_t *ids = minf_request_tokens(found, NULL, &count);
  assert_memory_equal(ids, minf_request_tokens(expected, NULL, &expected_count), count * sizeof *ids);
  assert_int_equal(count, expected_count);
  assert_string_equal(minf_request_finish_reason(found), minf_request_finish_reason(expected));
  const float *logprobs = minf_request_logprobs(found, NULL, &count), *tops = NULL, *expected_tops = NULL;
  for (size_t i = 0; i < count; i++) {
    assert_near(logprobs[i], minf_request_logprobs(expected, NULL, NULL)[i], tolerance);
    minf_request_top(expected, i, NULL, &expected_tops);
    for (size_t j = minf_request_top(found, i, NULL, &tops); j-- > 0;)
      assert_near(tops[j], expected_tops[j], tolerance);
  }
}

static void every_kind_of_request_keeps_its_results(void **state) {
  (void)state;
  // In the last, steps have few rows and tiles of logits, and sequences are preempted.
  static const char *const engines[] = {
      "sequences=8,prefix-reuse",
#ifndef EMULATED
      "sequences=1",
      "sequences=2,kv-dtype=int8",
      "sequences=2,attention=naive",
      "sequences=3,step-tokens=20,cache-tokens=320,prefix-reuse",
#endif
  };
  minf_model *model = open_model(TINY, "device=%s,dtype=f32,threads=1", device);
  minf_model *on_cpu = open_model(TINY, "device=cpu,dtype=f32,threads=1");
  for (size_t e = 0; e < COUNT_OF(engines); e++) {
    if (strstr(engines[e], "int8") && strcmp(device, "cpu") != 0) continue;  // it rounds by device
    minf_request *plain[COUNT], *drafted[COUNT];
    run_all(plain, open_engine(on_cpu, ENGINE ",%s", engines[e]), "logprobs");
    for (size_t v = 0; v < COUNT_OF(VALUES); v++) {
      run_all(drafted, open_engine(model, ENGINE ",%s,speculate=%s", engines[e], VALUES[v]),
              v % 2 ? "logprobs=off" : "logprobs");
      int64_t rejected = 0;
      for (int i = 0; i < COUNT; i++) {
        assert_same_results(drafted[i], plain[i]);
        assert_int_equal(minf_request_get(plain[i], "drafted_tokens"), 0);
        const int64_t accepted = minf_request_get(drafted[i], "accepted_tokens");
        assert_true(accepted > 0 || e > 0 || strcmp(VALUES[v], "auto") == 0);
        rejected += minf_request_get(drafted[i], "drafted_tokens") - accepted;
      }
      assert_true(rejected > 0);
      free_all(drafted);
    }
    free_all(plain);
  }
  minf_model_close(on_cpu);
  minf_model_close(model);
}

// A GPU takes these drafts through tiles of attention, whose positions it must settle too.
static void drafted_tokens_have_their_own_scores_in_16_bits(void **state) {
  (void)state;
  minf_model *model = open_model(TINY, "device=%s,dtype=f16,threads=1", device);
  minf_engine *engine = open_engine(model, ENGINE ",sequences=2,speculate=" MANY);
  minf_request *requests[] = {submit(engine, "logprobs,ignore-eos,frequency-penalty=0.5"),
                              submit_text(engine, "It was", "max-tokens=%d,logprobs,ignore-eos", NEW_TOKENS)};
  drain(engine);
  const int64_t accepted = minf_request_get(requests[0], "accepted_tokens");
  assert_in_range(accepted, 1, minf_request_get(requests[0], "drafted_tokens") - 1);
  for (size_t i = 0; i < COUNT_OF(requests); i++) {
    size_t prompt_count = 0, count = 0;
    const int32_t *ids = minf_request_tokens(requests[i], &prompt_count, &count);
    minf_request *scored = run_ids(engine, ids, count, "max-tokens=0,score-from=%zu", prompt_count);
    for (int j = 0; j < NEW_TOKENS; j++)
      assert_near(minf_request_logprobs(requests[i], NULL, NULL)[j],
                  minf_request_logprobs(scored, NULL, NULL)[j], 0.03);
    minf_request_free(scored);
    minf_request_free(requests[i]);
  }
  minf_engine_close(engine);
  minf_model_close(model);
}

#ifndef EMULATED
static void distributions_are_those_of_the_accepted_rows(void **state) {
  (void)state;
  minf_model *model = open_model(TINY, "device=%s,dtype=f32,threads=1", device);
  minf_engine *engine = open_engine(model, ENGINE ",speculate=" MANY);
  minf_request *request = finish(engine, submit(engine, "distributions,ignore-eos,frequency-penalty=0.5"));
  assert_true(minf_request_get(request, "accepted_tokens") > 0);
  size_t count = 0;
  const int32_t *ids = new_tokens(request, &count);
  for (size_t i = 0; i < count; i++)
    assert_near(minf_request_distribution(request, i)[ids[i]], minf_request_logprobs(request, NULL, NULL)[i],
                1e-6);
  minf_request_free(request);
  minf_engine_close(engine);
  minf_model_close(model);
}

// No sanitizer sees a kernel that reads a position before it is settled, or a graph that has kept an old one.
// On the CPU this shows that a run repeats.
static void graphs_and_overlap_change_no_bit_and_no_count(void **state) {
  (void)state;
  minf_model *model = open_model(TINY, "device=%s,dtype=f16,threads=1", device);
  for (int sequences = 1; sequences <= 4; sequences += 3) {
    for (size_t v = 2; v < COUNT_OF(VALUES); v++) {
      minf_request *runs[2][COUNT];
      for (int on = 0; on < 2; on++) {
        run_all(runs[on],
                open_engine(model, ENGINE ",sequences=%d,speculate=%s,%s", sequences, VALUES[v],
                            on ? "graphs=on,overlap=on" : "graphs=off,overlap=off"),
                "logprobs");
      }
      for (int i = 0; i < COUNT; i++) {
        assert_identical(runs[0][i], runs[1][i]);
        assert_int_equal(minf_request_get(runs[0][i], "drafted_tokens"),
                         minf_request_get(runs[1][i], "drafted_tokens"));
      }
      free_all(runs[0]);
      free_all(runs[1]);
    }
  }
  minf_model_close(model);
}
#endif

int main(int argc, char **argv) {
  device = device_under_test(argc, argv);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_kind_of_request_keeps_its_results),
      cmocka_unit_test(drafted_tokens_have_their_own_scores_in_16_bits),
#ifndef EMULATED
      cmocka_unit_test(distributions_are_those_of_the_accepted_rows),
      cmocka_unit_test(graphs_and_overlap_change_no_bit_and_no_count),
#endif
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
