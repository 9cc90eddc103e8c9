// With the option "deterministic", a request has the same bits whatever the steps that it runs in. Most
// models are small, but deep enough for a GPU to split k, and between them they reach every kernel that the
// option chooses.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "tests/unit/engine/support.h"

// The emulator has no graphs, and too little speed for long runs of small steps.
#ifdef EMULATED
#define ENGINE "deterministic,graphs=off,"
enum { IS_EMULATED = 1, SHORTEST_RUN = 3, MOST_SEQUENCES = 65 };
#else
#define ENGINE "deterministic,"
enum { IS_EMULATED = 0, SHORTEST_RUN = 140, MOST_SEQUENCES = 512 };
#endif

enum { VOCABULARY = 96, TEXT_TOKENS = 512, PROMPT_TOKENS = 65, NEW_TOKENS = 4 };
static const int STEP_ROWS[] = {1, 2, 4, 5, 16, 17, 64, 65, 512};

#define LLAMA_SIZES(layers) \
  "\"hidden_size\": 256, \"intermediate_size\": 256, \"num_hidden_layers\": " #layers
#define HEADS(heads, kv_heads, size) \
  ", \"num_attention_heads\": " #heads ", \"num_key_value_heads\": " #kv_heads ", \"head_dim\": " #size

typedef struct {
  const char *family, *fields, *options;
} Subject;

static const Subject SUBJECTS[] = {
    {"qwen3", LLAMA_SIZES(2) HEADS(4, 2, 64), "dtype=bf16"},
    {"gpt2", "\"n_embd\": 192, \"n_inner\": 256, \"n_head\": 3, \"n_layer\": 1", "dtype=f16,quantize=int8"},
    {"gemma3_text",
     LLAMA_SIZES(1) HEADS(2, 1, 256) ", \"sliding_window\": 70, \"layer_types\": [\"sliding_attention\"]",
     "quantize=int4,kv-dtype=int8"},
    {"gpt_neox",
     "\"hidden_size\": 48, \"intermediate_size\": 40, \"num_hidden_layers\": 2, \"num_attention_heads\": 2",
     "dtype=f32"},
    {"llama", "\"hidden_size\": 40, \"intermediate_size\": 64, \"num_hidden_layers\": 2" HEADS(2, 1, 32),
     "dtype=f16,quantize=int4,attention=naive"},
};

// Its scores are so far apart that later pages often rescale the softmax.
#define SHARP ", \"query_pre_attn_scalar\": 0.1"
static const Subject LONG_CONTEXTS = {
    "gemma3_text",
    "\"hidden_size\": 64, \"intermediate_size\": 64, \"num_hidden_layers\": 1" HEADS(5, 1, 32) SHARP,
    "dtype=f16"};

// Only at such widths does a GPU's GEMM take many waves, or run its splits in turn.
#define WIDE "\"hidden_size\": 2560, \"intermediate_size\": 9728, \"num_hidden_layers\": 2" HEADS(32, 8, 128)
static const Subject WIDE_SUBJECTS[] = {{"qwen3", WIDE, "dtype=bf16"},
                                        {"qwen3", WIDE, "quantize=int8,kv-dtype=int8"},
                                        {"qwen3", WIDE, "quantize=int4"},
                                        {"gemma3_text", WIDE SHARP, "dtype=f16"}};

static const Subject *subject;
static minf_model *model;
static int32_t ids[TEXT_TOKENS];

static void assert_same_distributions(const minf_request *part, const minf_request *whole) {
  size_t count = 0;
  const float *logprobs = minf_request_logprobs(part, NULL, &count);
  assert_true(count > 0);
  assert_memory_equal(logprobs, minf_request_logprobs(whole, NULL, NULL), count * sizeof *logprobs);
  for (size_t i = 0; i < count; i++)
    assert_memory_equal(minf_request_distribution(part, i), minf_request_distribution(whole, i),
                        VOCABULARY * sizeof(float));
}

#define SCORED "max-tokens=0,score-from=1,distributions"

static void chunks_change_no_bit(void **state) {
  (void)state;
  minf_request *whole = NULL;
  for (int i = COUNT_OF(STEP_ROWS) - 1; i >= 0; i--) {
    const int rows = STEP_ROWS[i];
    // Distributions limit a step to the rows of logits, which follow `sequences`.
    minf_engine *engine =
        open_engine(model, ENGINE "%s,sequences=512,chunk-tokens=%d", subject->options, rows);
    const int count = min_int(max_int(2 * rows, SHORTEST_RUN), TEXT_TOKENS);
    minf_request *request = run_ids(engine, ids, count + 1 - count / TEXT_TOKENS, SCORED);
    assert_int_equal(minf_engine_get(engine, "steps"), ceil_div(count, rows));
    minf_engine_close(engine);
    if (whole) assert_same_distributions(request, whole);
    whole ? minf_request_free(request) : (void)(whole = request);
  }
  minf_request_free(whole);
}

// A text of many pages is generated, and then `copies` of it are scored in one step.
static void assert_decoding_has_a_prefills_bits(int copies) {
  enum { PROMPT = TEXT_TOKENS - 2 * NEW_TOKENS, MOST_COPIES = 16 };
  minf_engine *engine = open_engine(model, ENGINE "%s,sequences=%d,step-tokens=%d", subject->options, copies,
                                    copies * TEXT_TOKENS);
  minf_request *generated = run_ids(engine, ids, PROMPT, "ignore-eos,logprobs,max-tokens=%d", NEW_TOKENS),
               *scored[MOST_COPIES];
  for (int i = 0; i < copies; i++) {
    scored[i] = submit_ids(engine, minf_request_tokens(generated, NULL, NULL), PROMPT + NEW_TOKENS,
                           "max-tokens=0,score-from=%d", PROMPT);
  }
  for (int i = 0; i < copies; i++) {
    assert_identical(finish(engine, scored[i]), generated);
    minf_request_free(scored[i]);
  }
  minf_request_free(generated);
  minf_engine_close(engine);
}

static void a_long_context_changes_no_bit(void **state) {
  (void)state;
  assert_decoding_has_a_prefills_bits(1);
}

static void a_step_of_many_prompts_changes_no_bit(void **state) {
  (void)state;
  assert_decoding_has_a_prefills_bits(16);
}

#define DRAWN "temperature=1,seed=7,repetition-penalty=1.2,ignore-eos,logprobs,max-tokens=%d"

// The neighbours take the earlier slots. With a page of the prompt reused, every step has a row for each.
static void neighbours_and_reuse_change_no_bit(void **state) {
  (void)state;
  minf_engine *engine = open_engine(model, ENGINE "%s,sequences=%d,cache-tokens=40000,prefix-reuse",
                                    subject->options, MOST_SEQUENCES);
  minf_request *alone = run_ids(engine, ids, PROMPT_TOKENS, DRAWN, NEW_TOKENS), *others[MOST_SEQUENCES];
  for (size_t size = 1; size < COUNT_OF(STEP_ROWS) && STEP_ROWS[size] <= MOST_SEQUENCES; size++) {
    const int neighbours = STEP_ROWS[size] - 1;
    for (int i = 0; i < neighbours; i++)
      others[i] =
          submit_ids(engine, ids + i, 1, "ignore-eos,temperature=%d,max-tokens=%d", i % 2, NEW_TOKENS);
    minf_request *crowded = submit_ids(engine, ids, PROMPT_TOKENS, DRAWN, NEW_TOKENS);
    drain(engine);
    assert_int_equal(minf_request_get(crowded, "reused_tokens"), 64);
    assert_identical(crowded, alone);
    minf_request_free(crowded);
    for (int i = 0; i < neighbours; i++) minf_request_free(others[i]);
  }
  // Scoring the text gives the generation's own log-probabilities.
  minf_request *scored = run_ids(engine, minf_request_tokens(alone, NULL, NULL), PROMPT_TOKENS + NEW_TOKENS,
                                 "max-tokens=0,private,score-from=%d", PROMPT_TOKENS);
  assert_identical(scored, alone);
  minf_request_free(scored);
  minf_request_free(alone);
  minf_engine_close(engine);
}

// A small job's prompt arrives while a large job decodes, and joins its steps or, in a full cache, preempts
// it.
static void mixed_steps_and_preemption_change_no_bit(void **state) {
  (void)state;
  enum { TOKENS = 10 };
  minf_request *requests[2][2];
  for (int full = 0; full < 2; full++) {
    minf_engine *engine = open_engine(model, ENGINE "%s,sequences=2,context=128,cache-tokens=%d",
                                      subject->options, full ? 128 : 256);
    requests[full][0] = submit_ids(engine, ids, PROMPT_TOKENS, DRAWN ",job-tokens=1000000", TOKENS);
    for (int i = 0; i < 2; i++) assert_ok(minf_step(engine));
    requests[full][1] = submit_ids(engine, ids + 1, 9, DRAWN, 2);
    drain(engine);
    assert_int_equal(minf_engine_get(engine, "preemptions"), full);
    minf_engine_close(engine);
  }
  for (int i = 0; i < 2; i++) {
    assert_identical(requests[0][i], requests[1][i]);
    for (int full = 0; full < 2; full++) minf_request_free(requests[full][i]);
  }
}

// The biases keep the text to two tokens, so that some drafts are right.
static void speculation_changes_no_bit(void **state) {
  (void)state;
  const int32_t prompt[] = {1, 2, 1, 2, 2, 1, 1, 2, 2, 2, 1, 1, 1, 2};
  minf_request *requests[2];
  for (int i = 0; i < 2; i++) {
    minf_engine *engine = open_engine(model, ENGINE "%s,speculate=%d", subject->options, 3 * i);
    requests[i] =
        run_ids(engine, prompt, COUNT_OF(prompt),
                "temperature=1,seed=3,logit-bias=1:9,logit-bias=2:8,ignore-eos,logprobs,max-tokens=14");
    minf_engine_close(engine);
  }
  assert_in_range(minf_request_get(requests[1], "accepted_tokens"), 1,
                  minf_request_get(requests[1], "drafted_tokens") - 1);
  assert_identical(requests[0], requests[1]);
  for (int i = 0; i < 2; i++) minf_request_free(requests[i]);
}

static void cublas_is_refused_on_a_gpu(void **state) {
  (void)state;
  minf_options *options = make_options(ENGINE "kernels=unfused");
  minf_engine *engine = NULL;
  const minf_status status = minf_engine_open(&engine, model, options);
  minf_model_get(model, "gpu") ? assert_fails(status, MINF_ERROR_USAGE, "cannot go with cuBLAS")
                               : assert_ok(status);
  minf_engine_close(engine);
  minf_options_free(options);
}

static minf_model *open_subject(const char *device) {
  printf("%s on %s, %s\n", subject->family, device, subject->options);
  char name[] = "random:/tmp/minf-test-XXXXXX", path[64];
  const char *folder = mkdtemp(strchr(name, '/'));
  (void)snprintf(path, sizeof path, "%s/config.json", folder);
  FILE *config = fopen(path, "w");
  assert_non_null(config);
  (void)fprintf(config,
                "{\"model_type\": \"%s\", \"vocab_size\": %d, \"max_position_embeddings\": %d, "
                "\"bos_token_id\": 0, \"eos_token_id\": 0, %s}",
                subject->family, VOCABULARY, TEXT_TOKENS, subject->fields);
  assert_int_equal(fclose(config), 0);
  minf_model *opened = open_model(name, "device=%s,%s", device, subject->options);
  assert_int_equal(unlink(path) + rmdir(folder), 0);
  return opened;
}

int main(int argc, char **argv) {
  const char *device = device_under_test(argc, argv);
  uint64_t random = 0;
  for (int i = 0; i < TEXT_TOKENS; i++) ids[i] = random_below(&random, VOCABULARY);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(chunks_change_no_bit), cmocka_unit_test(neighbours_and_reuse_change_no_bit),
      cmocka_unit_test(mixed_steps_and_preemption_change_no_bit),
      cmocka_unit_test(speculation_changes_no_bit), cmocka_unit_test(cublas_is_refused_on_a_gpu)};
  int failures = 0;
  for (subject = SUBJECTS; subject < SUBJECTS + COUNT_OF(SUBJECTS); subject++) {
    model = open_subject(device);
    failures += cmocka_run_group_tests(tests, NULL, NULL);
    minf_model_close(model);
  }

  const struct CMUnitTest long_tests[] = {cmocka_unit_test(a_long_context_changes_no_bit)};
  subject = &LONG_CONTEXTS;
  model = open_subject(device);
  failures += cmocka_run_group_tests(long_tests, NULL, NULL);
  const bool takes_wide = minf_model_get(model, "gpu") && !IS_EMULATED;
  minf_model_close(model);

  const struct CMUnitTest wide_tests[] = {cmocka_unit_test(chunks_change_no_bit),
                                          cmocka_unit_test(a_step_of_many_prompts_changes_no_bit)};
  for (subject = WIDE_SUBJECTS; takes_wide && subject < WIDE_SUBJECTS + COUNT_OF(WIDE_SUBJECTS); subject++) {
    model = open_subject(device);
    failures += cmocka_run_group_tests(wide_tests, NULL, NULL);
    minf_model_close(model);
  }
  return failures != 0;
}
