// A real model against references from transformers (make_reference.py), on one device. The build
// names it by MODEL and REFERENCE.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "loaders/json.h"
#include "tests/unit/engine/support.h"

// How much of the passage a CPU takes. Sanitizers slow its kernels about eightfold.
#ifdef __SANITIZE_ADDRESS__
enum { CPU_PREFILL_TOKENS = 32, CPU_DECODE_TOKENS = 12 };
#else
enum { CPU_PREFILL_TOKENS = 160, CPU_DECODE_TOKENS = 32 };
#endif

typedef struct {
  Json expected;
  minf_model *exact;  // in f32
  Text passage, prefilled, decoded;
} Fixture;

static const char *device;

static int open_fixture(void **state) {
  Error error;
  Fixture *fixture = *state = allocate(1, sizeof *fixture, &error);
  assert_non_null(fixture);
  fixture->exact = open_model(MODEL, "device=%s,dtype=f32", device);
  assert_true(json_read_file(&fixture->expected, REFERENCE, 1 << 20, &error));
  size_t size = 0, count = 0;
  int32_t *ids = NULL;
  char *text = file_read("tests/models/passage.txt", 1 << 20, &size, &error);
  assert_ok(minf_tokenize(minf_model_tokenizer(fixture->exact), NULL, text, size, &ids, NULL, &count));
  free(text);
  fixture->passage = fixture->prefilled = fixture->decoded = (Text){ids, count, count};
  if (!minf_model_get(fixture->exact, "gpu")) {
    fixture->prefilled.count = CPU_PREFILL_TOKENS;
    fixture->decoded.count = CPU_DECODE_TOKENS;
  }
  return 0;
}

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
    minf_request *request =
        run_ids(engine, passage.ids, fixture->prefilled.count, "max-tokens=0,score-from=1");
    size_t count = 0;
    const float *logprobs = minf_request_logprobs(request, NULL, &count);
    assert_int_equal(count, fixture->prefilled.count - 1);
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
  Reference reference = measure_reference(fixture->exact, fixture->prefilled, "kernels=unfused");
  static const char *const formats[] = {"dtype=f16", "dtype=bf16", "quantize=int8", "quantize=int4"};
  for (size_t f = 0; f < COUNT_OF(formats); f++) {
    minf_model *model = open_model(MODEL, "device=%s,%s", device, formats[f]);
    for (size_t k = 0; k < COUNT_OF(KERNELS); k++) {
      assert_within_bounds(&reference, model, fixture->prefilled, "%s,kernels=%s", formats[f], KERNELS[k]);
    }
    assert_within_bounds(&reference, model, fixture->decoded, "%s,chunk-tokens=1", formats[f]);
    if (f == 0) assert_within_bounds(&reference, model, fixture->prefilled, "kv-dtype=int8");
    // GPT-2's logits lie near -100, so a penalty that missed the levelled head's shift would be 30 nats off.
    if (!strstr(formats[f], "int4"))
      assert_same_penalised_choices(fixture->exact, model, fixture->passage.ids, 4);
    minf_model_close(model);
  }
  reference_free(&reference);
}

static int stop_at_load(void *context, const char *task, const char *item, uint64_t done, uint64_t total) {
  (void)context, (void)item, (void)done, (void)total;
  return strcmp(task, "load") == 0;
}

int main(int argc, char **argv) {
  device = device_under_test(argc, argv);
  minf_options *options = make_options("device=cpu");
  minf_options_on_progress(options, stop_at_load, NULL);
  minf_model *model = NULL;
  const minf_status status = minf_model_open(&model, MODEL, options);
  minf_options_free(options);
  if (status == MINF_ERROR_NETWORK) {
    printf("SKIPPED: %s\n", minf_error_message());
    return 77;
  }
  const struct CMUnitTest tests[] = {cmocka_unit_test(f32_logprobs_match_transformers),
                                     cmocka_unit_test(f32_greedy_tokens_match_transformers),
                                     cmocka_unit_test(smaller_formats_stay_within_their_bounds)};
  return cmocka_run_group_tests_name(device, tests, open_fixture, close_fixture);
}
