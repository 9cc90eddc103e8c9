// The public API around a real checkpoint: opening, describing, tokenizing, lifetimes, threads and misuse.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/memory.h"
#include "loaders/json.h"
#include "tests/unit/engine/support.h"

#define NO_TOKENIZER "tests/fixtures/checkpoints/base"
#define SMALL_TOKENIZER "tests/unit/engine/vocabulary"

static void assert_misuse(minf_status status) { assert_fails(status, MINF_ERROR_USAGE, "NULL"); }

static void null_arguments_are_refused(void **state) {
  (void)state;
  minf_model *model = open_model(TINY, "device=cpu"), *no_model = model;
  minf_engine *engine = open_engine(model, "context=8"), *no_engine = engine;
  minf_request *request = submit_text(engine, "a", "max-tokens=1"), *no_request = request;
  const minf_tokenizer *tokenizer = minf_model_tokenizer(model);
  char *text = NULL;
  int32_t *ids = NULL;
  size_t count = 1;
  assert_misuse(minf_options_create(NULL, NULL));
  assert_misuse(minf_options_set(NULL, "seed", "1"));
  assert_misuse(minf_tokenizer_open(NULL, TINY, NULL));
  assert_misuse(minf_tokenize(tokenizer, NULL, NULL, 1, &ids, NULL, &count));
  assert_misuse(minf_detokenize(tokenizer, NULL, 1, &text, &count));
  assert_misuse(minf_devices_describe(NULL));
  assert_misuse(minf_model_open(&no_model, NULL, NULL));
  assert_misuse(minf_model_describe(NULL, &text));
  assert_misuse(minf_model_measure_bandwidth(model, NULL));
  assert_misuse(minf_engine_open(&no_engine, NULL, NULL));
  assert_misuse(minf_engine_describe(engine, NULL));
  assert_misuse(minf_submit(engine, NULL, NULL, 1, &no_request));
  assert_misuse(minf_submit_text(NULL, NULL, "a", 1, &no_request));
  assert_misuse(minf_step(NULL));
  assert_misuse(minf_generate(engine, NULL, "a", 1, NULL, NULL));
  assert_misuse(minf_request_read(NULL, NULL, NULL));
  assert_misuse(minf_request_read(request, NULL, &count));
  assert_true(!no_model && !no_engine && !no_request && !text && !ids && !count);
  minf_request_free(request);
  minf_engine_close(engine);
  minf_model_close(model);
}

static void null_handles_hold_nothing(void **state) {
  (void)state;
  size_t count = 1;
  assert_null(minf_model_tokenizer(NULL));
  assert_null(minf_token_bytes(NULL, 0, &count));
  assert_int_equal(minf_model_get(NULL, "layers"), -1);
  assert_int_equal(minf_engine_get(NULL, "steps"), -1);
  assert_string_equal(minf_request_finish_reason(NULL), "error");  // so that a loop on it ends
  assert_null(minf_request_tokens(NULL, NULL, &count));
  assert_null(minf_request_logprobs(NULL, NULL, &count));
  assert_int_equal(minf_request_top(NULL, 0, NULL, NULL) + count, 0);
  assert_null(minf_request_distribution(NULL, 0));
  minf_request_cancel(NULL);
  minf_request_free(NULL);
  minf_engine_close(NULL);
  minf_model_close(NULL);
  minf_tokenizer_close(NULL);
  minf_options_free(NULL);
}

static void handles_close_in_any_order(void **state) {
  (void)state;
  minf_model *model = open_model(TINY, "device=cpu");
  minf_engine *engine = open_engine(model, "context=16");
  minf_model_close(model);
  minf_request *done = run_text(engine, "Mr.", "max-tokens=3"),
               *unfinished = submit_text(engine, "a", "seed=1");
  minf_engine_close(engine);
  assert_string_equal(minf_request_finish_reason(unfinished), "cancelled");
  const char *text = NULL;
  size_t length = 0;
  assert_ok(minf_request_read(done, &text, &length));
  assert_true(length >= 3 && text[0] == ' ');
  minf_request_free(done);
  minf_request_free(unfinished);
}

static minf_status try_open(const char *name, minf_options *options) {
  minf_model *model = NULL;
  const minf_status status = minf_model_open(&model, name, options);
  assert_true((status == MINF_OK) == (model != NULL));
  minf_model_close(model);
  minf_options_free(options);
  return status;
}

static void wrong_names_are_explained(void **state) {
  (void)state;
  assert_fails(try_open("", NULL), MINF_ERROR_USAGE, "empty");
  assert_fails(try_open("./no/such/folder", NULL), MINF_ERROR_FILE, "./no/such/folder");
  assert_fails(try_open("models/tiyn", make_options("offline")), MINF_ERROR_NETWORK,
               "no local file or folder");
  assert_fails(try_open(TINY, make_options("tokenizer=./absent.json")), MINF_ERROR_FILE, "absent.json");
  minf_tokenizer *tokenizer = NULL;
  assert_fails(minf_tokenizer_open(&tokenizer, "random:gpt2", NULL), MINF_ERROR_USAGE, "tokenizer option");
}

static void hear(void *context, const char *message) { snprintf(context, 256, "%s", message); }

static void auto_says_what_it_chose_and_cuda_never_falls_back(void **state) {
  (void)state;
  char heard[256] = "";
  minf_options *options = make_options("device=auto");
  minf_options_on_notice(options, hear, heard);
  assert_ok(try_open(TINY, options));
  assert_contains(heard, gpu_present() ? "auto chose cuda:0" : "auto chose the CPU: ");
  assert_int_equal(try_open(TINY, make_options("device=cuda")), gpu_present() ? MINF_OK : MINF_ERROR_DEVICE);
  assert_int_equal(try_open(TINY, make_options("device=cuda:999")), MINF_ERROR_DEVICE);
}

typedef struct {
  int calls, cancelling_call;
  uint64_t done, total;
} Progress;

static int follow(void *context, const char *task, const char *item, uint64_t done, uint64_t total) {
  Progress *progress = context;
  assert_string_equal(task, "load");
  assert_string_equal(item, TINY);
  assert_in_range(done, progress->done, total);
  progress->done = done;
  progress->total = total;
  return ++progress->calls == progress->cancelling_call;
}

static void loading_reports_progress_and_can_be_cancelled(void **state) {
  (void)state;
  for (int cancelling_call = 0; cancelling_call < 4; cancelling_call++) {
    Progress progress = {.cancelling_call = cancelling_call};
    minf_options *options = make_options("device=cpu");
    minf_options_on_progress(options, follow, &progress);
    assert_int_equal(try_open(TINY, options), cancelling_call ? MINF_ERROR_CANCELLED : MINF_OK);
    assert_true(cancelling_call ? progress.calls == cancelling_call : progress.done == progress.total);
    assert_true(progress.total > 0);
  }
}

static void tokens_have_offsets_and_decode_to_their_text(void **state) {
  (void)state;
  static const char text[] = "She said\0 \xE2\x82\xAC.";
  minf_tokenizer *tokenizer = NULL;
  minf_options *options = make_options("add-bos=on");
  assert_ok(minf_tokenizer_open(&tokenizer, TINY "/model.safetensors", NULL));
  int32_t *ids = NULL;
  size_t *offsets = NULL, count = 0, length = 0;
  assert_ok(minf_tokenize(tokenizer, options, text, sizeof text - 1, &ids, &offsets, &count));
  assert_true(ids[0] == 2048 && offsets[0] == 0 && offsets[1] == 0);
  for (size_t i = 1; i < count; i++) {
    const char *bytes = minf_token_bytes(tokenizer, ids[i], &length);
    assert_int_equal(offsets[2 * i], offsets[2 * i - 1]);
    assert_int_equal(offsets[2 * i + 1], offsets[2 * i] + length);
    assert_memory_equal(bytes, text + offsets[2 * i], length);
  }
  char *decoded = NULL;
  assert_ok(minf_detokenize(tokenizer, ids + 1, count - 1, &decoded, &length));
  assert_int_equal(length, sizeof text - 1);
  assert_memory_equal(decoded, text, sizeof text);
  minf_free(decoded);
  assert_ok(minf_detokenize(tokenizer, ids + count - 2, 2, &decoded, &length));
  assert_string_equal(decoded, "\xEF\xBF\xBD.");
  minf_free(decoded);
  assert_fails(minf_detokenize(tokenizer, (int32_t[]){2049}, 1, &decoded, &length), MINF_ERROR_INPUT, "2049");
  minf_free(ids);
  minf_free(offsets);
  minf_options_free(options);
  minf_tokenizer_close(tokenizer);
}

static void a_model_without_a_tokenizer_takes_ids(void **state) {
  (void)state;
  minf_model *model = open_model(NO_TOKENIZER, "device=cpu");
  minf_engine *engine = open_engine(model, "sequences=1");
  minf_request *request = NULL;
  minf_options *stop = make_options("stop=x");
  assert_null(minf_model_tokenizer(model));
  assert_fails(minf_submit_text(engine, NULL, "a", 1, &request), MINF_ERROR_FILE, "tokenizer option");
  assert_fails(minf_submit(engine, stop, NULL, 0, &request), MINF_ERROR_USAGE, "stop needs a tokenizer");
  request = run_ids(engine, (int32_t[]){1}, 1, "max-tokens=4,ignore-eos");
  size_t count = 0;
  new_tokens(request, &count);
  assert_int_equal(count, 4);
  assert_text(request, "");
  minf_request_free(request);
  minf_options_free(stop);
  minf_engine_close(engine);
  minf_model_close(model);
}

static void tokenizer_and_embedding_may_differ_in_size(void **state) {
  (void)state;
  minf_model *model = open_model(TINY, "tokenizer=" SMALL_TOKENIZER);
  minf_engine *engine = open_engine(model, "context=128");
  minf_request *request = run_text(engine, "xy", "max-tokens=100,temperature=100,ignore-eos");
  size_t count = 0;
  const int32_t *ids = new_tokens(request, &count);
  assert_int_equal(count, 100);
  for (size_t i = 0; i < count; i++) assert_in_range(ids[i], 0, 9);
  minf_request_free(request);
  minf_engine_close(engine);
  minf_model_close(model);

  model = open_model(NO_TOKENIZER, "tokenizer=" TINY);
  engine = open_engine(model, "sequences=1");
  assert_fails(minf_submit_text(engine, NULL, "<|endoftext|>", 13, &request), MINF_ERROR_INPUT, "token 2048");
  minf_request_free(run_text(engine, "A", "max-tokens=2"));
  minf_engine_close(engine);
  minf_model_close(model);
}

// Frees the text.
static Json parse_description(char *text) {
  Json json;
  Error error;
  if (!json_parse(&json, "description", text, strlen(text), &error)) fail_msg("%s", error.message);
  minf_free(text);
  return json;
}

static int64_t integer_of(const Json *json, const char *key) {
  return json_object_get_int64(json_field(json, key).value);
}

static const char *text_of(const Json *json, const char *key) {
  return json_object_get_string(json_field(json, key).value);
}

static void a_model_describes_itself_whatever_its_path(void **state) {
  (void)state;
  char folder[] = "/tmp/minf-api-XXXXXX", link[64], expected[64], *text = NULL,
       *target = realpath(TINY, NULL);
  assert_non_null(mkdtemp(folder));
  snprintf(link, sizeof link, "%s/\"\\\n\xC3\xA9\xFF{", folder);
  snprintf(expected, sizeof expected, "%s/\"\\\n\xC3\xA9\xEF\xBF\xBD{", folder);
  assert_int_equal(symlink(target, link), 0);
  minf_model *model = open_model(link, "device=cpu,quantize=int8");
  assert_int_equal(unlink(link) + rmdir(folder), 0);
  free(target);
  assert_ok(minf_model_describe(model, &text));
  Json json = parse_description(text);
  assert_string_equal(text_of(&json, "name"), expected);
  assert_string_equal(text_of(&json, "dtype"), "f16");
  assert_string_equal(text_of(&json, "levelled"), "true");
  assert_int_equal(integer_of(&json, "vocabulary"), 2049);
  assert_int_equal(minf_model_get(model, "context"), 512);
  assert_int_equal(minf_model_get(model, "colour"), -1);
  const Json tensors = json_field(&json, "tensors");
  assert_int_equal(json_count(&tensors), 4 + 12 * 4);
  json_close(&json);
  minf_model_close(model);
}

static void an_engine_describes_its_plan_and_counts_launches(void **state) {
  (void)state;
  minf_model *model = open_model(TINY, "device=cpu");
  minf_engine *engine = open_engine(model, "context=100,sequences=2");
  minf_request_free(run_text(engine, "It is", "max-tokens=3"));
  char *text = NULL;
  assert_ok(minf_engine_describe(engine, &text));
  Json json = parse_description(text);
  const Json plan = json_field(&json, "plan");
  assert_int_equal(json_count(&plan), 5 * 4 + 3);
  assert_int_equal(integer_of(&json, "steps"), 3);
  assert_true(integer_of(&json, "launches") >= 3 * (int64_t)json_count(&plan));
  assert_int_equal(integer_of(&json, "kv_bytes_per_token"), 2048);
  assert_true(integer_of(&json, "kv_bytes") >= 256L * 2048);
  assert_true(integer_of(&json, "peak_bytes") > integer_of(&json, "weight_bytes"));
  json_close(&json);
  assert_ok(minf_devices_describe(&text));
  json = parse_description(text);
  assert_true((text_of(&json, "cuda_error") == NULL) == gpu_present());
  json_close(&json);
  minf_engine_close(engine);
  minf_model_close(model);
}

typedef struct {
  minf_engine *engine;
  minf_request *request;
} Worker;

static void *work(void *context) {
  const Worker *worker = context;
  while (!minf_request_finish_reason(worker->request)) minf_step(worker->engine);
  return NULL;
}

static void engines_on_several_threads_share_one_model(void **state) {
  (void)state;
  minf_model *model = open_model(TINY, "threads=2");
  Worker workers[4];
  pthread_t threads[3];
  for (size_t i = 0; i < COUNT_OF(workers); i++) {
    workers[i].engine = open_engine(model, "context=64");
    workers[i].request = submit_text(workers[i].engine, "It is", "max-tokens=40,temperature=1,logprobs");
  }
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
  }
  for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
  const minf_request *alone = finish(workers[3].engine, workers[3].request);
  for (size_t i = 0; i < COUNT_OF(workers); i++) {
    assert_identical(workers[i].request, alone);
    minf_request_free(workers[i].request);
    minf_engine_close(workers[i].engine);
  }
  minf_model_close(model);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(null_arguments_are_refused),
      cmocka_unit_test(null_handles_hold_nothing),
      cmocka_unit_test(handles_close_in_any_order),
      cmocka_unit_test(wrong_names_are_explained),
      cmocka_unit_test(auto_says_what_it_chose_and_cuda_never_falls_back),
      cmocka_unit_test(loading_reports_progress_and_can_be_cancelled),
      cmocka_unit_test(tokens_have_offsets_and_decode_to_their_text),
      cmocka_unit_test(a_model_without_a_tokenizer_takes_ids),
      cmocka_unit_test(tokenizer_and_embedding_may_differ_in_size),
      cmocka_unit_test(a_model_describes_itself_whatever_its_path),
      cmocka_unit_test(an_engine_describes_its_plan_and_counts_launches),
      cmocka_unit_test(engines_on_several_threads_share_one_model),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
