// Real GPT-2 against references from transformers (make_reference.py), on every device present.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "loaders/json.h"
#include "tests/unit/engine/support.h"

#define GPT2 "openai-community/gpt2"

// A CPU decodes some tens of tokens a second, so there decoding takes the passage as a batch of short
// windows.
enum { CPU_DECODE_WINDOW = 16 };

typedef struct {
  const char *device;
  Json expected;
  minf_model *exact;  // in f32
  Text passage;
} Fixture;

static int open_fixture(void **state, const char *device) {
  Error error;
  Fixture *fixture = *state = allocate(1, sizeof *fixture, &error);
  assert_non_null(fixture);
  fixture->device = device;
  fixture->exact = open_model(GPT2, "device=%s,dtype=f32", device);
  assert_true(json_read_file(&fixture->expected, "tests/models/gpt2_reference.json", 1 << 20, &error));
  size_t size = 0, count = 0;
  int32_t *ids = NULL;
  char *text = file_read("tests/models/passage.txt", 1 << 20, &size, &error);
  assert_ok(minf_tokenize(minf_model_tokenizer(fixture->exact), NULL, text, size, &ids, NULL, &count));
  free(text);
  fixture->passage = (Text){ids, count, count};
  return 0;
}

static int open_on_cpu(void **state) { return open_fixture(state, "cpu"); }
static int open_on_gpu(void **state) { return open_fixture(state, "cuda"); }

static int close_fixture(void **state) {
  Fixture *fixture = *state;
  minf_free((void *)fixture->passage.ids);
  minf_model_close(fixture->exact);
  json_close(&fixture->expected);
  free(fixture);
  return 0;
}

static void assert_ids(const int32_t *ids, size_t count, const Json *parent) {
  const Json expected = json_field(parent, "tokens");
  assert_int_equal(count, json_count(&expected));
  for (size_t i = 0; i < count; i++)
    assert_int_equal(ids[i], json_object_get_int(json_item(&expected, i).value));
}

static void f32_logprobs_match_transformers(void **state) {
  const Fixture *fixture = *state;
  const Text passage = fixture->passage;
  const Json expected = json_field(&fixture->expected, "logprobs");
  assert_ids(passage.ids, passage.count, &fixture->expected);
  for (size_t k = 0; k < COUNT_OF(KERNELS); k++) {
    minf_engine *engine = open_engine(fixture->exact, "kernels=%s", KERNELS[k]);
    minf_request *request = run_ids(engine, passage.ids, passage.count, "max-tokens=0,score-from=1");
    size_t count = 0;
    const float *logprobs = minf_request_logprobs(request, NULL, &count);
    assert_int_equal(count, json_count(&expected));
    for (size_t i = 0; i < count; i++) {
      assert_near(logprobs[i], json_object_get_double(json_item(&expected, i).value), F32_LOGPROB_BOUND);
    }
    minf_request_free(request);
    minf_engine_close(engine);
  }
}

static void f32_greedy_tokens_match_transformers(void **state) {
  const Fixture *fixture = *state;
  const Json cases = json_field(&fixture->expected, "greedy");
  minf_request *requests[3];
  assert_int_equal(json_count(&cases), COUNT_OF(requests));
  for (size_t k = 0; k < COUNT_OF(KERNELS); k++) {
    minf_engine *engine = open_engine(fixture->exact, "kernels=%s,sequences=3,context=64", KERNELS[k]);
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
      const Json item = json_item(&cases, i), tokens = json_field(&item, "tokens");
      const char *prompt = json_object_get_string(json_field(&item, "prompt").value);
      requests[i] = submit_text(engine, prompt, "ignore-eos,max-tokens=%zu", json_count(&tokens));
    }
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
      const Json item = json_item(&cases, i);
      size_t count = 0;
      const int32_t *ids = new_tokens(finish(engine, requests[i]), &count);
      assert_ids(ids, count, &item);
      minf_request_free(requests[i]);
    }
    minf_engine_close(engine);
  }
}

static void smaller_formats_stay_within_their_bounds(void **state) {
  const Fixture *fixture = *state;
  const bool gpu = minf_model_get(fixture->exact, "gpu");
  const Text whole = fixture->passage, cut = {whole.ids, whole.count, gpu ? whole.count : CPU_DECODE_WINDOW};
  Reference whole_reference = measure_reference(fixture->exact, whole, "kernels=unfused");
  Reference cut_reference = measure_reference(fixture->exact, cut, "context=%zu,sequences=16", cut.window);
  static const char *const formats[] = {"dtype=f16", "dtype=bf16", "quantize=int8"};
  for (size_t f = 0; f < COUNT_OF(formats); f++) {
    minf_model *model = open_model(GPT2, "device=%s,%s", fixture->device, formats[f]);
    for (size_t k = 0; k < COUNT_OF(KERNELS); k++) {
      assert_within_bounds(&whole_reference, model, whole, "%s,kernels=%s", formats[f], KERNELS[k]);
    }
    assert_within_bounds(&cut_reference, model, cut, "%s,context=%zu,sequences=16,chunk-tokens=1", formats[f],
                         cut.window);
    minf_model_close(model);
  }
  reference_free(&whole_reference);
  reference_free(&cut_reference);
}

// GPT-2's logits lie near -100, so a penalty that missed the levelled head's shift would be some 30 nats off.
static void penalty_sees_true_logits_under_a_levelled_head(void **state) {
  const Fixture *fixture = *state;
  static const char *const formats[] = {"dtype=f16", "quantize=int8"};
  for (size_t f = 0; f < COUNT_OF(formats); f++) {
    minf_model *model = open_model(GPT2, "device=%s,%s", fixture->device, formats[f]);
    assert_same_penalised_choices(fixture->exact, model, fixture->passage.ids, 10);
    minf_model_close(model);
  }
}

int main(void) {
  minf_options *options = make_options("device=cpu,dtype=f32");
  minf_model *model = NULL;
  const minf_status status = minf_model_open(&model, GPT2, options);
  minf_model_close(model);
  minf_options_free(options);
  if (status == MINF_ERROR_NETWORK) {
    printf("SKIPPED: %s\n", minf_error_message());
    return 77;
  }
  const struct CMUnitTest tests[] = {cmocka_unit_test(f32_logprobs_match_transformers),
                                     cmocka_unit_test(f32_greedy_tokens_match_transformers),
                                     cmocka_unit_test(smaller_formats_stay_within_their_bounds),
                                     cmocka_unit_test(penalty_sees_true_logits_under_a_levelled_head)};
  int failures = cmocka_run_group_tests_name("cpu", tests, open_on_cpu, close_fixture);
  if (gpu_present()) failures += cmocka_run_group_tests_name("cuda", tests, open_on_gpu, close_fixture);
  return failures != 0;
}
