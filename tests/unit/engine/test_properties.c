// Seeded properties of whole runs, for every format and kernel set on one device. A GPU also runs
// random weights of GPT-2's shapes, which reach its tuned kernels.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "tests/unit/engine/support.h"

typedef struct {
  const char *name, *device, *format;
  minf_model *model;
  bool gpu;
} Subject;

static const char *const FORMATS[] = {"dtype=f32",
                                      "dtype=f16",
                                      "dtype=bf16",
                                      "dtype=f32,quantize=int8",
                                      "dtype=f16,quantize=int8",
                                      "dtype=bf16,quantize=int8",
                                      "dtype=f16,quantize=int4"};

// The last three differ only on a GPU, and the very last needs 16-bit inputs.
static const char *const KERNEL_SETS[] = {
    "kernels=fused",   "kernels=unfused",
    "attention=naive", "kernels=unfused,attention=flash,graphs=on,gemm=auto",
    "gemm=tiled",      "gemm=cublas",
    "gemm=tensor-core"};

static size_t kernel_sets(const Subject *subject) {
  return COUNT_OF(KERNEL_SETS) - (subject->gpu ? strstr(subject->format, "f32") != NULL : 3);
}

// The passage, in the bundled checkpoint's ids.
static int32_t *ids;
static size_t id_count;

static void every_kernel_set_and_chunking_matches_one_prefill(void **state) {
  const Subject *subject = *state;
  const Text text = {ids, 140, 140};
  static const int chunks[] = {0, 1, 37, 64, 7};
  Reference whole = measure_reference(subject->model, text, "kernels=unfused");
  for (size_t k = 0; k < kernel_sets(subject); k++) {
    for (size_t c = 0; c < COUNT_OF(chunks); c++) {
      if (!subject->gpu && (c + k) % 3) continue;  // to save time
      assert_within_bounds(&whole, subject->model, text, "%s,chunk-tokens=%d", KERNEL_SETS[k], chunks[c]);
    }
  }
  reference_free(&whole);
}

// What the requests of a batch ask for besides their tokens. Whole distributions allow the closest check, but
// make the engine wait for each step. With the other two it queues steps ahead, as it does for most users.
typedef enum { DISTRIBUTIONS, LOGPROBS, TOKENS_ALONE, DETAIL_COUNT } Detail;
static const char *const DETAILS[DETAIL_COUNT] = {"distributions", "logprobs", "logprobs=off"};

enum { MAX_REQUESTS = 9 };

// How far the results of a batch are from those of its requests alone.
typedef struct {
  Accuracy accuracy;  // its mean_kl is still a sum
  double squares;     // of the differences in a token's log-probability
  double regret;      // the most by which a greedy token's log-probability falls short of the best
} Distance;

// Scores the request's tokens again, alone and in one prefill.
static void add_distance(Distance *distance, const Subject *subject, minf_engine *lone,
                         const minf_request *request, bool greedy) {
  const size_t vocabulary = minf_model_get(subject->model, "vocabulary");
  size_t prompt_count = 0, count = 0, scored = 0;
  const int32_t *tokens = minf_request_tokens(request, &prompt_count, &count);
  const float *logprobs = minf_request_logprobs(request, NULL, &scored);
  const size_t first = count - scored;
  assert_true(first <= prompt_count);
  minf_request *alone = run_ids(lone, tokens, count, "max-tokens=0,distributions,score-from=%zu", first);
  for (size_t i = 0; i < scored; i++) {
    const float *p = minf_request_distribution(alone, i), *q = minf_request_distribution(request, i);
    const int32_t token = tokens[first + i];
    for (size_t id = 0; id < vocabulary; id++) {
      if (q) distance->accuracy.mean_kl += expf(p[id]) * (p[id] - q[id] - 1.0) + expf(q[id]);
      if (greedy && first + i >= prompt_count) distance->regret = fmax(distance->regret, p[id] - p[token]);
    }
    if (q) assert_near(logprobs[i], q[token], 1e-4);
    const double difference = fabsf(logprobs[i] - p[token]);
    distance->squares += difference * difference;
    distance->accuracy.largest_difference = fmax(distance->accuracy.largest_difference, difference);
  }
  distance->accuracy.count += scored;
  minf_request_free(alone);
}

// A small KL divergence is half the variance of the differences in log-probability. So a format's bound on it
// also bounds their root mean square, which needs no distributions. One token may be five times as far off.
static void assert_close(Distance distance, const Subject *subject, Detail detail) {
  Accuracy *accuracy = &distance.accuracy;
  accuracy->mean_kl /= (double)accuracy->count;
  const double rms = sqrt(distance.squares / (double)accuracy->count);
  const double rms_bound =
      fmax(sqrt(2 * kl_bound(subject->model, accuracy->int8_cache)), F32_LOGPROB_BOUND / 5);
  if (!(within_bounds(accuracy, subject->model) && rms <= rms_bound &&
        fmax(accuracy->largest_difference, distance.regret) <= 5 * rms_bound)) {
    fail_msg("%s: mean KL %g, RMS difference %g (bound %g), largest %g, regret %g", DETAILS[detail],
             accuracy->mean_kl, rms, rms_bound, accuracy->largest_difference, distance.regret);
  }
}

static void assert_same_tokens(const minf_request *a, const minf_request *b) {
  size_t a_count = 0, b_count = 0;
  const int32_t *a_ids = new_tokens(a, &a_count), *b_ids = new_tokens(b, &b_count);
  assert_int_equal(a_count, b_count);
  assert_memory_equal(a_ids, b_ids, a_count * sizeof *a_ids);
}

// Drains the engine, and checks that a GPU did queue steps ahead.
static void run_batch(minf_engine *engine, const Subject *subject, Detail detail) {
  bool queued = false;
  for (int step = 0; step < 4; step++) {
    assert_ok(minf_step(engine));
    queued |= minf_engine_get(engine, "steps_in_flight") > 0;
  }
  if (subject->gpu) assert_int_equal(queued, detail != DISTRIBUTIONS);
  drain(engine);
}

// Runs without log-probabilities take the same steps as those with them, so they must give the same tokens.
// Frees the requests too.
static void assert_logprobs_change_no_token(minf_request *requests[DETAIL_COUNT][MAX_REQUESTS], int count) {
  for (int i = 0; i < count; i++) {
    assert_same_tokens(requests[TOKENS_ALONE][i], requests[LOGPROBS][i]);
    for (Detail detail = 0; detail < DETAIL_COUNT; detail++) minf_request_free(requests[detail][i]);
  }
}

// The cache is too small for all the requests, so later ones get used pages, out of order.
static void a_ragged_batch_matches_each_request_alone(void **state) {
  enum { REQUESTS = MAX_REQUESTS };
  const Subject *subject = *state;
  minf_engine *lone = open_engine(subject->model, "context=192");
  for (size_t k = 0; k < COUNT_OF(KERNELS); k++) {
    minf_request *requests[DETAIL_COUNT][MAX_REQUESTS];
    for (Detail detail = 0; detail < DETAIL_COUNT; detail++) {
      uint64_t seed = k << 32;
      minf_engine *engine = open_engine(
          subject->model, "kernels=%s,context=192,sequences=5,step-tokens=90,cache-tokens=512", KERNELS[k]);
      for (int i = 0; i < REQUESTS; i++) {
        const int count = 1 + random_below(&seed, i % 2 ? 20 : 140), start = random_below(&seed, 100);
        requests[detail][i] = submit_ids(
            engine, ids + start, count, "max-tokens=%d,score-from=%d,temperature=%d,seed=%d,%s,ignore-eos",
            3 + i * 7 % 16, i % 3 ? 0 : 1 + count / 2, i % 2, i, DETAILS[detail]);
      }
      run_batch(engine, subject, detail);
      for (int i = 0; i < REQUESTS; i++) finish(engine, requests[detail][i]);
      minf_engine_close(engine);
      if (detail == TOKENS_ALONE) continue;
      Distance distance = {0};
      for (int i = 0; i < REQUESTS; i++)
        add_distance(&distance, subject, lone, requests[detail][i], i % 2 == 0);
      assert_close(distance, subject, detail);
    }
    assert_logprobs_change_no_token(requests, REQUESTS);
  }
  minf_engine_close(lone);
}

#define PENALISED "temperature=0.8,repetition-penalty=1.5,frequency-penalty=1,ignore-eos"

// Three requests outgrow the cache, and a fourth continues from the pages of one that was preempted. Their
// penalties read the tokens noted in those pages.
static void run_with_preemption(minf_request *requests[4], const Subject *subject, Detail detail,
                                const char *kv_dtype) {
  static const int lengths[] = {120, 60, 62};
  minf_engine *engine = open_engine(
      subject->model, "context=192,sequences=3,cache-tokens=448,prefix-reuse,kv-dtype=%s", kv_dtype);
  for (int i = 0; i < 3; i++) {
    requests[i] = submit_ids(engine, ids + i / 2, lengths[i], PENALISED ",%s,max-tokens=70,seed=%d",
                             DETAILS[detail], i);
  }
  run_batch(engine, subject, detail);
  for (int i = 0; i < 3; i++) finish(engine, requests[i]);
  assert_true(minf_engine_get(engine, "preemptions") > 0);
  requests[3] = run_ids(engine, minf_request_tokens(requests[2], NULL, NULL), 132,
                        PENALISED ",%s,max-tokens=9", DETAILS[detail]);
  assert_int_equal(minf_request_get(requests[3], "reused_tokens"), 128);
  minf_engine_close(engine);
}

static void reuse_and_preemption_match_each_request_alone(void **state) {
  enum { REQUESTS = 4 };
  const Subject *subject = *state;
  minf_engine *lone = open_engine(subject->model, "context=192");
  minf_request *requests[DETAIL_COUNT][MAX_REQUESTS];
  for (Detail detail = 0; detail < DETAIL_COUNT; detail++) {
    run_with_preemption(requests[detail], subject, detail, "auto");
    if (detail == TOKENS_ALONE) continue;
    Distance distance = {0};
    for (int i = 0; i < REQUESTS; i++) add_distance(&distance, subject, lone, requests[detail][i], false);
    assert_close(distance, subject, detail);
  }
  const bool exact = strcmp(subject->format, "dtype=f32") == 0;  // elsewhere rounding may turn a draw
  for (int i = 0; exact && i < REQUESTS; i++) {
    size_t prompt_count = 0, count = 0;
    const int32_t *tokens = minf_request_tokens(requests[LOGPROBS][i], &prompt_count, &count);
    minf_request *alone =
        run_ids(lone, tokens, prompt_count, PENALISED ",distributions,max-tokens=%zu,seed=%d",
                count - prompt_count, i % 3);
    assert_same_tokens(requests[DISTRIBUTIONS][i], alone);
    assert_same_tokens(requests[LOGPROBS][i], alone);
    minf_request_free(alone);
  }
  assert_logprobs_change_no_token(requests, REQUESTS);
  minf_engine_close(lone);
}

static void reuse_and_preemption_keep_an_int8_caches_scales(void **state) {
  const Subject *subject = *state;
  minf_engine *lone = open_engine(subject->model, "context=192");
  minf_request *requests[4];
  run_with_preemption(requests, subject, DISTRIBUTIONS, "int8");
  Distance distance = {.accuracy.int8_cache = true};
  for (size_t i = 0; i < COUNT_OF(requests); i++) {
    add_distance(&distance, subject, lone, requests[i], false);
    minf_request_free(requests[i]);
  }
  assert_close(distance, subject, DISTRIBUTIONS);
  minf_engine_close(lone);
}

#define SAMPLED "temperature=0.9,top-k=200,top-p=0.95,repetition-penalty=1.1,logprobs,ignore-eos"

static void a_seed_gives_the_same_bits_whatever_ran_before(void **state) {
  const Subject *subject = *state;
  for (size_t k = 0; k < COUNT_OF(KERNELS); k++) {
    minf_engine *engine = open_engine(subject->model, "kernels=%s,context=192", KERNELS[k]);
    minf_request *first = run_ids(engine, ids, 9, SAMPLED ",max-tokens=24,seed=5");
    minf_request_free(run_ids(engine, ids + 30, 150, "max-tokens=8"));
    minf_request *again = run_ids(engine, ids, 9, SAMPLED ",max-tokens=24,seed=5");
    minf_request *other = run_ids(engine, ids, 9, SAMPLED ",max-tokens=24,seed=6");
    assert_identical(first, again);
    size_t count = 0;
    assert_memory_not_equal(new_tokens(first, &count), new_tokens(other, &count), 24 * sizeof(int32_t));
    minf_request_free(first);
    minf_request_free(again);
    minf_request_free(other);
    minf_engine_close(engine);
  }
}

// Attention reads whole pages, so the last one holds another request's keys past the prompt's end.
static void keys_left_in_a_page_change_no_bit(void **state) {
  const Subject *subject = *state;
  for (int length = 67; length < 190; length += 29) {
    minf_engine *engine = open_engine(subject->model, "context=192");
    minf_request *first = run_ids(engine, ids, length, "max-tokens=2,score-from=1");
    minf_request_free(run_ids(engine, ids + 30, 192, "max-tokens=1"));
    minf_request *again = run_ids(engine, ids, length, "max-tokens=2,score-from=1");
    assert_identical(first, again);
    minf_request_free(first);
    minf_request_free(again);
    minf_engine_close(engine);
  }
}

// Fills the context of each of `batch` sequences, and returns the last.
static minf_request *run_full_context(minf_model *model, const char *switches, const char *sampling,
                                      int batch) {
  minf_engine *engine = open_engine(model, "%s,sequences=%d", switches, batch);
  minf_request *requests[3];
  for (int i = 0; i < batch; i++)
    requests[i] = submit_ids(engine, ids + i, 5, "%s,max-tokens=9999", sampling);
  drain(engine);
  for (int i = 0; i < batch - 1; i++) minf_request_free(requests[i]);
  size_t count = 0;
  minf_request_tokens(finish(engine, requests[batch - 1]), NULL, &count);
  assert_int_equal(count, minf_engine_get(engine, "context") + 1);
  minf_engine_close(engine);
  return requests[batch - 1];
}

static void overlap_and_graphs_change_no_bit_over_a_full_context(void **state) {
  const Subject *subject = *state;
  static const char *const switches[] = {"overlap=on,graphs=on", "overlap=on,graphs=off",
                                         "overlap=off,graphs=on"};
  static const char *const samplings[] = {SAMPLED, "ignore-eos", SAMPLED};
  for (size_t s = 0; s < COUNT_OF(samplings); s++) {
    const int batch = s < 2 ? 1 : 3;
    minf_request *plain = run_full_context(subject->model, "overlap=off,graphs=off", samplings[s], batch);
    for (size_t i = 0; i < (s == 0 ? COUNT_OF(switches) : 1); i++) {
      minf_request *request = run_full_context(subject->model, switches[i], samplings[s], batch);
      assert_identical(request, plain);
      minf_request_free(request);
    }
    minf_request_free(plain);
  }
  minf_request *plain = run_full_context(subject->model, "overlap=off,graphs=off,kv-dtype=int8", SAMPLED, 3),
               *overlapped = run_full_context(subject->model, "kv-dtype=int8", SAMPLED, 3);
  assert_identical(overlapped, plain);
  minf_request_free(plain);
  minf_request_free(overlapped);
}

static void threads_change_no_bit(void **state) {
  const Subject *subject = *state;
  minf_model *threaded = open_model(subject->name, "device=cpu,threads=2,%s", subject->format);
  minf_request *one = run_full_context(subject->model, "context=130", SAMPLED, 1);
  minf_request *two = run_full_context(threaded, "context=130", SAMPLED, 1);
  assert_identical(one, two);
  minf_request_free(one);
  minf_request_free(two);
  minf_model_close(threaded);
}

static void ranks_and_top_tokens_agree_with_the_distribution(void **state) {
  const Subject *subject = *state;
  const int vocabulary = (int)minf_model_get(subject->model, "vocabulary");
  minf_engine *engine = open_engine(subject->model, "context=64");
  minf_request *request =
      run_ids(engine, ids, 20, "max-tokens=4,score-from=3,top-logprobs=5,distributions,ignore-eos");
  const int32_t *ranks = NULL, *top = NULL, *tokens = minf_request_tokens(request, NULL, NULL);
  const float *top_logprobs = NULL;
  size_t count = 0;
  minf_request_logprobs(request, &ranks, &count);
  assert_int_equal(count, 21);
  for (size_t i = 0; i < count; i++) {
    const float *row = minf_request_distribution(request, i);
    assert_int_equal(minf_request_top(request, i, &top, &top_logprobs), 5);
    double total = 0;
    int above = 0, level = 0, above_fifth = 0;
    for (int id = 0; id < vocabulary; id++) {
      total += expf(row[id]);
      above += row[id] > row[tokens[3 + i]];
      level += row[id] == row[tokens[3 + i]];
      above_fifth += row[id] > row[top[4]];
    }
    assert_near(total, 1, 1e-4);
    assert_in_range(ranks[i], above + 1, above + level);  // two logits may round to one log-probability
    assert_true(above_fifth <= 4 && (i < 17 || tokens[3 + i] == top[0]));
    for (int j = 0; j < 5; j++) assert_near(top_logprobs[j], row[top[j]], 1e-4);
  }
  minf_request_free(request);
  minf_engine_close(engine);
}

static void the_penalty_chooses_as_in_f32(void **state) {
  const Subject *subject = *state;
  minf_model *exact = open_model(subject->name, "device=%s,dtype=f32,threads=1", subject->device);
  assert_same_penalised_choices(exact, subject->model, ids, 16);
  minf_model_close(exact);
}

static Subject current;

static int open_subject(void **state) {
  current.model =
      open_model(current.name, "device=%s,threads=%d,%s", current.device, !current.gpu, current.format);
  *state = &current;
  return 0;
}

static int close_subject(void **state) {
  minf_model_close(((Subject *)*state)->model);
  return 0;
}

static int run_subject(const char *name, const char *device, size_t format) {
  current = (Subject){name, device, FORMATS[format], NULL, strcmp(device, "cpu") != 0};
  struct CMUnitTest tests[] = {cmocka_unit_test(every_kernel_set_and_chunking_matches_one_prefill),
                               cmocka_unit_test(a_ragged_batch_matches_each_request_alone),
                               cmocka_unit_test(reuse_and_preemption_match_each_request_alone),
                               cmocka_unit_test(reuse_and_preemption_keep_an_int8_caches_scales),
                               cmocka_unit_test(a_seed_gives_the_same_bits_whatever_ran_before),
                               cmocka_unit_test(keys_left_in_a_page_change_no_bit),
                               cmocka_unit_test(ranks_and_top_tokens_agree_with_the_distribution),
                               cmocka_unit_test(threads_change_no_bit),
                               cmocka_unit_test(the_penalty_chooses_as_in_f32)};
  if (current.gpu)
    tests[7] = (struct CMUnitTest)cmocka_unit_test(overlap_and_graphs_change_no_bit_over_a_full_context);
  const bool tries_penalty = format > 0 && strcmp(name, TINY) == 0;
  printf("%s on %s, %s\n", name, device, current.format);
  return _cmocka_run_group_tests(current.format, tests, COUNT_OF(tests) - !tries_penalty, open_subject,
                                 close_subject);
}

int main(int argc, char **argv) {
  const char *device = device_under_test(argc, argv);
  Error error;
  size_t size = 0;
  minf_tokenizer *tokenizer = NULL;
  char *text = file_read("tests/models/passage.txt", 1 << 20, &size, &error);
  assert_non_null(text);
  assert_ok(minf_tokenizer_open(&tokenizer, TINY, NULL));
  assert_ok(minf_tokenize(tokenizer, NULL, text, size, &ids, NULL, &id_count));
  assert_true(id_count >= 240);
  minf_tokenizer_close(tokenizer);
  free(text);

  int failures = 0;
  for (size_t format = 0; format < COUNT_OF(FORMATS); format++) {
    failures += run_subject(TINY, device, format);
    if (strcmp(device, "cuda") == 0) failures += run_subject("random:gpt2", device, format);
  }
  minf_free(ids);
  return failures != 0;
}
