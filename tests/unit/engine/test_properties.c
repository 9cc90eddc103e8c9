// Seeded properties of whole runs, for every format and kernel set on every device present. A GPU also runs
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
                                      "dtype=bf16,quantize=int8"};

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

// Scores the request's tokens again, alone, and adds up how far its results are from those.
static void add_distance(Accuracy *sums, minf_engine *lone, const minf_request *request, size_t vocabulary) {
  size_t count = 0, scored = 0;
  const int32_t *tokens = minf_request_tokens(request, NULL, &count);
  const float *logprobs = minf_request_logprobs(request, NULL, &scored);
  minf_request *alone =
      run_ids(lone, tokens, count, "max-tokens=0,distributions,score-from=%zu", count - scored);
  for (size_t i = 0; i < scored; i++) {
    const float *p = minf_request_distribution(alone, i), *q = minf_request_distribution(request, i);
    for (size_t id = 0; id < vocabulary; id++)
      sums->mean_kl += expf(p[id]) * (p[id] - q[id] - 1.0) + expf(q[id]);
    const int32_t token = tokens[count - scored + i];
    assert_near(logprobs[i], q[token], 1e-4);
    sums->largest_difference = fmax(sums->largest_difference, fabsf(logprobs[i] - p[token]));
  }
  sums->count += scored;
  minf_request_free(alone);
}

// The cache is too small for all the requests, so later ones get used pages, out of order.
static void a_ragged_batch_matches_each_request_alone(void **state) {
  const Subject *subject = *state;
  minf_engine *lone = open_engine(subject->model, "context=192");
  for (size_t k = 0; k < COUNT_OF(KERNELS); k++) {
    uint64_t seed = k << 32;
    minf_engine *engine = open_engine(
        subject->model, "kernels=%s,context=192,sequences=5,step-tokens=90,cache-tokens=512", KERNELS[k]);
    minf_request *requests[9];
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
      const int count = 1 + random_below(&seed, i % 2 ? 20 : 140), start = random_below(&seed, 100);
      requests[i] = submit_ids(engine, ids + start, count,
                               "max-tokens=%d,score-from=%d,temperature=%d,seed=%zu,distributions,ignore-eos",
                               3 + (int)(i * 7 % 16), i % 3 ? 0 : 1 + count / 2, (int)i % 2, i);
    }
    drain(engine);
    Accuracy sums = {0};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
      add_distance(&sums, lone, finish(engine, requests[i]), minf_model_get(subject->model, "vocabulary"));
      minf_request_free(requests[i]);
    }
    sums.mean_kl /= (double)sums.count;
    if (!within_bounds(&sums, subject->model)) {
      fail_msg("%s: mean KL %g, largest difference %g", KERNELS[k], sums.mean_kl, sums.largest_difference);
    }
    minf_engine_close(engine);
  }
  minf_engine_close(lone);
}

#define PENALISED "temperature=0.8,repetition-penalty=1.5,frequency-penalty=1,distributions,ignore-eos"

// Requests outgrow the cache, and a last one continues from the pages of one that was preempted. Their
// penalties read the tokens noted in those pages.
static void reuse_and_preemption_match_each_request_alone(void **state) {
  const Subject *subject = *state;
  minf_engine *lone = open_engine(subject->model, "context=192");
  minf_engine *engine = open_engine(subject->model, "context=192,sequences=3,cache-tokens=448,prefix-reuse");
  minf_request *requests[3];
  static const int lengths[] = {120, 60, 62};
  for (int i = 0; i < 3; i++)
    requests[i] = submit_ids(engine, ids + i / 2, lengths[i], PENALISED ",max-tokens=70,seed=%d", i);
  drain(engine);
  assert_true(minf_engine_get(engine, "preemptions") > 0);
  minf_request *turn =
      run_ids(engine, minf_request_tokens(requests[2], NULL, NULL), 132, PENALISED ",max-tokens=9");
  assert_int_equal(minf_request_get(turn, "reused_tokens"), 128);
  minf_request *all[] = {requests[0], requests[1], requests[2], turn};
  Accuracy sums = {0};
  for (size_t i = 0; i < COUNT_OF(all); i++) {
    add_distance(&sums, lone, all[i], minf_model_get(subject->model, "vocabulary"));
    size_t given = 0, count = 0;
    const int32_t *tokens = minf_request_tokens(all[i], &given, &count);
    if (strcmp(subject->format, "dtype=f32") == 0) {  // elsewhere rounding may turn a draw
      minf_request *alone =
          run_ids(lone, tokens, given, PENALISED ",max-tokens=%zu,seed=%zu", count - given, i % 3);
      assert_memory_equal(minf_request_tokens(alone, NULL, NULL), tokens, count * sizeof *tokens);
      minf_request_free(alone);
    }
    minf_request_free(all[i]);
  }
  sums.mean_kl /= (double)sums.count;
  if (!within_bounds(&sums, subject->model))
    fail_msg("mean KL %g, largest difference %g", sums.mean_kl, sums.largest_difference);
  minf_engine_close(engine);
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
                               cmocka_unit_test(a_seed_gives_the_same_bits_whatever_ran_before),
                               cmocka_unit_test(keys_left_in_a_page_change_no_bit),
                               cmocka_unit_test(ranks_and_top_tokens_agree_with_the_distribution),
                               cmocka_unit_test(threads_change_no_bit),
                               cmocka_unit_test(the_penalty_chooses_as_in_f32)};
  if (current.gpu)
    tests[6] = (struct CMUnitTest)cmocka_unit_test(overlap_and_graphs_change_no_bit_over_a_full_context);
  const bool tries_penalty = format > 0 && strcmp(name, TINY) == 0;
  printf("%s on %s, %s\n", name, device, current.format);
  return _cmocka_run_group_tests(current.format, tests, COUNT_OF(tests) - !tries_penalty, open_subject,
                                 close_subject);
}

int main(void) {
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

  const bool gpu = gpu_present();
  int failures = 0;
  for (size_t format = 0; format < COUNT_OF(FORMATS); format++) {
    failures += run_subject(TINY, "cpu", format);
    if (gpu) failures += run_subject(TINY, "cuda", format) + run_subject("random:gpt2", "cuda", format);
  }
  minf_free(ids);
  return failures != 0;
}
