// What each kind of request gives, and how an engine's options size it, on the fake device.
#include <stdio.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/engine.h"
#include "tests/unit/engine/fake.h"

#define REPLACEMENT "\xEF\xBF\xBD"
#define SCRIPT(...)                                \
  do {                                             \
    static const int32_t script[] = {__VA_ARGS__}; \
    fake.script = script;                          \
    fake.script_length = COUNT_OF(script);         \
  } while (0)

static Fake fake;
static minf_model *model;
static minf_engine *engine;
static const int32_t zeros[FAKE_CONTEXT];
static char heard[ERROR_MESSAGE_BYTES];

static void hear(void *context, const char *message) { snprintf(context, sizeof heard, "%s", message); }

static int set_up(void **state) {
  (void)state;
  model = fake_model_open(&fake);
  engine = open_engine(model, "context=16,sequences=2");
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  minf_engine_close(engine);
  minf_model_close(model);
  return 0;
}

// Frees the request.
static void assert_result(minf_request *request, size_t tokens, const char *reason, const char *text) {
  size_t count = 0;
  new_tokens(request, &count);
  assert_int_equal(count, tokens);
  assert_string_equal(minf_request_finish_reason(request), reason);
  if (text) assert_text(request, text);
  minf_request_free(request);
  drain(engine);
}

// Notices go to `heard`.
static minf_status try_submit(minf_request **request, const int32_t *ids, size_t count,
                              const char *settings) {
  minf_options *options = make_options("%s", settings);
  minf_options_on_notice(options, hear, heard);
  heard[0] = '\0';
  const minf_status status = minf_submit(engine, options, ids, count, request);
  minf_options_free(options);
  return status;
}

static minf_status reopen(const char *settings) {
  minf_options *options = make_options("%s", settings);
  minf_options_on_notice(options, hear, heard);
  minf_engine_close(engine);
  const minf_status status = minf_engine_open(&engine, model, options);
  minf_options_free(options);
  return status;
}

static void an_empty_prompt_starts_from_bos(void **state) {
  (void)state;
  minf_request *request = run_text(engine, "", "max-tokens=2");
  size_t prompt_count = 0;
  assert_int_equal(minf_request_tokens(request, &prompt_count, NULL)[0], END_OF_TEXT);
  assert_int_equal(prompt_count, 1);
  assert_result(request, 2, "length", NULL);
  model->config.tokens.bos = -1;
  assert_fails(try_submit(&request, NULL, 0, ""), MINF_ERROR_INPUT, "no BOS");
}

static void the_context_limits_new_tokens_with_a_notice(void **state) {
  (void)state;
  minf_request *request = NULL;
  assert_ok(try_submit(&request, zeros, 10, "max-tokens=7"));
  assert_string_equal(heard, "");
  assert_result(finish(engine, request), 7, "length", NULL);
  assert_ok(try_submit(&request, zeros, 10, "max-tokens=2147483647"));
  assert_contains(heard, "at most 7 of the 2147483647");
  assert_result(finish(engine, request), 7, "length", NULL);
  assert_result(run_ids(engine, zeros, 16, "max-tokens=5"), 1, "length", NULL);
  assert_fails(try_submit(&request, zeros, 17, ""), MINF_ERROR_INPUT, "17 tokens, but the context holds 16");
  assert_null(request);
}

static void bad_prompts_and_empty_requests_run_nothing(void **state) {
  (void)state;
  minf_request *request = NULL;
  assert_fails(try_submit(&request, (int32_t[]){X, FAKE_VOCABULARY}, 2, ""), MINF_ERROR_INPUT,
               "token 10 at position 1");
  assert_fails(try_submit(&request, (int32_t[]){TOKEN_SAMPLED}, 1, ""), MINF_ERROR_INPUT, "token -1");
  assert_fails(try_submit(&request, zeros, 3, "score-from=4"), MINF_ERROR_INPUT, "only 3 tokens");
  assert_fails(minf_submit_text(engine, NULL, "xy\xFF", 3, &request), MINF_ERROR_INPUT, "2");
  assert_fails(try_submit(&request, zeros, 3, "logit-bias=10:1"), MINF_ERROR_INPUT, "names token 10");
  assert_result(submit_ids(engine, zeros, 3, "max-tokens=0"), 0, "length", "");
  assert_result(submit_ids(engine, zeros, 1, "max-tokens=0,score-from=1"), 0, "length", "");
  assert_ok(minf_step(engine));
  assert_int_equal(fake.submits, 0);
}

static Sampling sampling_of(const char *settings) {
  assert_result(run_ids(engine, zeros, 1, "max-tokens=1,%s", settings), 1, "length", NULL);
  return fake.log[fake.submits - 1].sequences[0].sampling;
}

static void extreme_sampling_settings_become_plain_ones(void **state) {
  (void)state;
  const Sampling greedy = {.top_p = 1, .repetition_penalty = 1};
  static const char *const settings[] = {"", "temperature=1e-30,seed=3", "temperature=1,top-p=1e-9",
                                         "temperature=1,top-p=0", "top-k=3"};
  for (size_t i = 0; i < COUNT_OF(settings); i++) {
    const Sampling found = sampling_of(settings[i]);
    assert_memory_equal(&found, &greedy, sizeof greedy);
  }
  assert_int_equal(sampling_of("temperature=1,top-k=11").top_k, 0);
  const Sampling all = sampling_of(
      "seed=18446744073709551615,temperature=0.5,top-p=0.75,min-p=0.25,repetition-penalty=1.5,top-k=9,"
      "presence-penalty=-0.5,frequency-penalty=2,logit-bias=3:1,logit-bias=9:-100,logit-bias=3:2");
  const Sampling expected = {UINT64_MAX, 0.5F, 0.75F, 0.25F, 1.5F, 9, -0.5F, 2, 1, 2, 0, 0};
  assert_memory_equal(&all, &expected, sizeof all);
}

static void a_split_character_is_held_back(void **state) {
  (void)state;
  SCRIPT(X, LEAD, TRAIL, LEAD);
  static const char *const pieces[] = {"x", "", "\xC3\xA9"};
  minf_request *request = submit_text(engine, "y", "max-tokens=4");
  for (size_t i = 0; i < COUNT_OF(pieces); i++) {
    assert_ok(minf_step(engine));
    assert_text(request, pieces[i]);
  }
  assert_result(finish(engine, request), 4, "length", REPLACEMENT);
}

static void text_ends_at_a_stop_string_or_end_of_text(void **state) {
  (void)state;
  SCRIPT(XE, N, DY);
  assert_result(run_text(engine, "y", "stop=END"), 3, "stop", "x");
  SCRIPT(XE, N, END_OF_TEXT);
  assert_result(run_text(engine, "y", "stop=END"), 3, "stop", "xEN");
  SCRIPT(XE, N);
  assert_result(run_text(engine, "y", "stop=END,max-tokens=2"), 2, "length", "xEN");
  SCRIPT(N, DY);
  assert_result(run_text(engine, "xE", "stop=END,stop=y,max-tokens=2"), 2, "stop",
                "ND");  // not in the prompt
  SCRIPT(END_OF_TEXT, X);
  assert_result(run_text(engine, "y", "ignore-eos,max-tokens=2"), 2, "length", "<|endoftext|>x");
}

static void a_stop_token_ends_the_text_as_end_of_text_does(void **state) {
  (void)state;
  SCRIPT(X, N, D);
  assert_result(run_text(engine, "N", "stop-token=%d,stop-token=%d", D, N), 2, "stop", "x");
  SCRIPT(END_OF_TEXT, D);
  assert_result(run_text(engine, "y", "stop-token=%d,ignore-eos", D), 2, "stop", "<|endoftext|>");
  minf_request *request = NULL;
  assert_fails(try_submit(&request, zeros, 1, "stop-token=10"), MINF_ERROR_INPUT,
               "stop-token names token 10");
}

static void min_tokens_bans_the_endings_in_exactly_its_steps(void **state) {
  (void)state;
  SCRIPT(X, X, X, X, X, X, X, X);
  assert_result(run_text(engine, "yy", "min-tokens=3,max-tokens=8,stop-token=%d,logit-bias=%d:1", D, D), 8,
                "length", NULL);
  assert_int_equal(fake.most_in_flight, MAX_STEPS_IN_FLIGHT);
  for (int i = 0; i < 8; i++) assert_int_equal(fake.log[i].sequences[0].sampling.bias_count, i < 3 ? 2 : 1);

  SCRIPT(E, N, E, N);
  assert_result(run_text(engine, "y", "stop=EN,min-tokens=2"), 4, "stop", "EN");
  SCRIPT(X, E, N);
  assert_result(run_text(engine, "y", "stop=EN,min-tokens=2"), 3, "stop", "x");
  SCRIPT(E, N);
  assert_result(run_text(engine, "y", "stop=EN,min-tokens=9,max-tokens=2"), 2, "length", "EN");
}

static void logits_that_are_not_finite_fail_that_request_alone(void **state) {
  (void)state;
  SCRIPT(TOKEN_NOT_FINITE);
  minf_request *broken = submit_text(engine, "xy", "max-tokens=5"),
               *sound = submit_text(engine, "y", "max-tokens=5");
  assert_result(finish(engine, sound), 5, "length", NULL);
  assert_fails(minf_request_read(broken, NULL, NULL), MINF_ERROR_NUMERIC, "position 2");
  assert_result(broken, 0, "error", NULL);
}

// Stops after three pieces.
static int join_pieces(void *context, const char *text, size_t length) {
  char *joined = context;
  snprintf(joined + strlen(joined), 16, "%.*s|", (int)length, text);
  return strlen(joined) >= 6;
}

static void generate_streams_until_its_callback_stops_it(void **state) {
  (void)state;
  char joined[64] = "";
  SCRIPT(X, LEAD, TRAIL, Y, N, N, N);
  assert_ok(minf_generate(engine, NULL, "y", 1, join_pieces, joined));
  assert_string_equal(joined, "x|\xC3\xA9|y|");
  assert_int_equal(minf_engine_get(engine, "requests"), 0);
  drain(engine);
  SCRIPT(TOKEN_NOT_FINITE);
  assert_fails(minf_generate(engine, NULL, "y", 1, join_pieces, joined), MINF_ERROR_NUMERIC, "NaN");
}

static void assert_description(const char *settings, const char *part, const char *other_part) {
  char *json = NULL;
  assert_ok(reopen(settings));
  assert_ok(minf_engine_describe(engine, &json));
  assert_contains(json, part);
  assert_contains(json, other_part);
  minf_free(json);
}

#define KERNEL_OPTIONS(attention, gemm, graphs, overlap)                            \
  "\"attention\": \"" attention "\", \"gemm\": \"" gemm "\", \"graphs\": \"" graphs \
  "\", \"overlap\": \"" overlap "\""

static void kernels_sets_the_defaults_of_the_other_switches(void **state) {
  (void)state;
  assert_description("", KERNEL_OPTIONS("flash", "auto", "on", "on"), "norm+linear+append");
  assert_description("kernels=unfused", KERNEL_OPTIONS("naive", "cublas", "off", "off"), "softmax");
  assert_description("kernels=unfused,attention=flash,graphs=on",
                     KERNEL_OPTIONS("flash", "cublas", "on", "off"), "matmul");
  assert_description("gemm=tiled,overlap=off,attention=naive", KERNEL_OPTIONS("naive", "tiled", "on", "off"),
                     "\"decode_kernel\": \"fake decode\", \"prefill_kernel\": \"fake prefill\"");
  fake.lacks_flash = true;
  assert_description("", KERNEL_OPTIONS("naive", "auto", "on", "on"), "softmax");
  assert_contains(heard, "head size of 64");
  fake.backend.is_gpu = false;
  assert_description("tuning=saved.json", "\"tuning\": \"off\"", "softmax");
  assert_contains(heard, "tuning is ignored");
}

static void assert_sizes(const char *settings, int rows, int sequences, int pages) {
  assert_ok(reopen(settings));
  assert_int_equal(fake.config.max_rows, rows);
  assert_int_equal(fake.config.max_sequences, sequences);
  assert_int_equal(fake.config.pages, pages);
}

static void steps_and_caches_are_sized_by_device(void **state) {
  (void)state;
  assert_sizes("", 1024, 1, 16);
  assert_sizes("sequences=64", 32768, 64, 1024);
  assert_sizes("sequences=64,attention=naive", 16384, 64, 1024);
  assert_sizes("sequences=64,cache-tokens=1025", 1088, 17, 17);
  assert_sizes("sequences=8,chunk-tokens=1,context=65", 8, 8, 16);
  assert_sizes("sequences=8,step-tokens=1", 1, 1, 16);
  fake.backend.is_gpu = false;
  assert_sizes("sequences=64", 1024, 64, 1024);
  assert_fails(reopen("context=1025"), MINF_ERROR_USAGE, "only 1024 positions");
  assert_fails(reopen("cache-tokens=1023"), MINF_ERROR_USAGE, "less than one context");
  assert_fails(reopen("sequences=256,step-tokens=262144,attention=naive"), MINF_ERROR_USAGE, "2^31");
}

static size_t three_gigabytes(const Backend *backend) {
  (void)backend;
  return 3000000000;
}

// The fake device grants any size, as one under WSL 2 does.
static void a_cache_is_sized_from_free_memory(void **state) {
  (void)state;
  model->config.context = 131072;
  fake.backend.free_bytes = three_gigabytes;
  assert_sizes("cache-sizing=memory,sequences=64,context=16384", 32768, 64, 5462);  // 2 GiB
  assert_sizes("cache-tokens=1048576", 8192, 1, 16384);
  assert_contains(heard, "takes 6.44 GB, and only 3.00 GB are free");
}

// A token takes 6,144 bytes here.
static void a_cache_sized_by_memory_keeps_to_its_budget_and_halves_until_it_fits(void **state) {
  (void)state;
  assert_sizes("cache-sizing=memory,sequences=64", 32768, 64, 1024);
  model->config.context = 131072;
  assert_sizes("cache-sizing=memory,sequences=64,context=16384", 32768, 64, 10923);  // 4 GiB
  fake.backend.is_gpu = false;
  assert_sizes("cache-sizing=memory,sequences=64", 1024, 64, 1366);   // 512 MiB
  assert_sizes("cache-sizing=memory,context=131072", 1024, 1, 2048);  // but always a context
  fake.most_pages = 60;
  assert_sizes("cache-sizing=memory,sequences=64,context=1024", 1024, 32, 32);
  assert_fails(reopen("cache-sizing=memory,context=1024,cache-tokens=4096"), MINF_ERROR_MEMORY, "full");
  assert_fails(reopen("sequences=64,context=1024"), MINF_ERROR_MEMORY, "full");
  assert_fails(reopen("cache-sizing=memory,sequences=64"), MINF_ERROR_MEMORY, "full");
}

static void a_cache_sized_by_step_holds_its_contexts_and_a_page_for_each_sequence(void **state) {
  (void)state;
  assert_sizes("cache-sizing=step,step-tokens=16384,sequences=18", 16384, 18, 18 * 16);
  assert_sizes("cache-sizing=step,step-tokens=1024,sequences=8", 1024, 8, 3 * 16);
  assert_sizes("cache-sizing=step,step-tokens=1024,sequences=64", 1024, 64, 64);
}

static void a_long_context_is_reserved_only_when_asked_for(void **state) {
  (void)state;
  static const int32_t long_prompt[8193];
  model->config.context = 131072;
  assert_sizes("sequences=64", 32768, 64, 128 + 63 * 16);
  assert_sizes("sequences=2,context=131072", 32768, 2, 2 * 2048);
  assert_sizes("", 8192, 1, 128);
  minf_request *request = NULL;
  assert_fails(try_submit(&request, long_prompt, COUNT_OF(long_prompt), ""), MINF_ERROR_INPUT,
               "holds 8192; shorten it or raise the context option, to at most 131072");
}

static void four_bits_take_smaller_steps_for_few_sequences(void **state) {
  (void)state;
  model->config.context = 8192;
  Stage *stage = model->plan.stages;
  while (!stage_has_gemm(stage)) stage++;
  stage->weight.format.type = DTYPE_I4;
  assert_sizes("", 2048, 1, 128);
  assert_sizes("step-tokens=8192", 8192, 1, 128);
  assert_sizes("sequences=64", 32768, 64, 128 + 63 * 16);
}

static void the_peak_is_the_most_that_was_measured(void **state) {
  (void)state;
  assert_int_equal(minf_engine_get(engine, "peak_bytes"), 1000);
  for (int i = 0; i < 2; i++) {  // the fake's use goes up by a byte, then down again
    assert_result(run_ids(engine, zeros, 1, "max-tokens=1"), 1, "length", NULL);
    assert_int_equal(minf_engine_get(engine, "peak_bytes"), 1001);
  }
}

static void only_a_gpus_peak_is_at_least_what_was_allocated(void **state) {
  (void)state;
  model->backend->weight_bytes = 4000;
  engine->runner->kv_bytes = 300;
  engine->runner->scratch_bytes = 20;
  model->backend->is_gpu = false;
  assert_int_equal(minf_engine_get(engine, "peak_bytes"), 1000);
  model->backend->is_gpu = true;
  assert_int_equal(minf_engine_get(engine, "peak_bytes"), 4320);
  minf_engine *second = open_engine(model, "context=16");
  assert_int_equal(second->peak_bytes, 4000);  // the floor holds at its opening too
  minf_engine_close(second);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(an_empty_prompt_starts_from_bos),
      TEST(the_context_limits_new_tokens_with_a_notice),
      TEST(bad_prompts_and_empty_requests_run_nothing),
      TEST(extreme_sampling_settings_become_plain_ones),
      TEST(a_split_character_is_held_back),
      TEST(text_ends_at_a_stop_string_or_end_of_text),
      TEST(a_stop_token_ends_the_text_as_end_of_text_does),
      TEST(min_tokens_bans_the_endings_in_exactly_its_steps),
      TEST(logits_that_are_not_finite_fail_that_request_alone),
      TEST(generate_streams_until_its_callback_stops_it),
      TEST(kernels_sets_the_defaults_of_the_other_switches),
      TEST(steps_and_caches_are_sized_by_device),
      TEST(a_cache_is_sized_from_free_memory),
      TEST(a_cache_sized_by_memory_keeps_to_its_budget_and_halves_until_it_fits),
      TEST(a_cache_sized_by_step_holds_its_contexts_and_a_page_for_each_sequence),
      TEST(a_long_context_is_reserved_only_when_asked_for),
      TEST(four_bits_take_smaller_steps_for_few_sequences),
      TEST(the_peak_is_the_most_that_was_measured),
      TEST(only_a_gpus_peak_is_at_least_what_was_allocated),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
