// Embeddings among other requests, on real back ends. tests/cli holds their values to transformers'.
#include <math.h>

#include "engine/base/memory.h"
#include "tests/unit/engine/support.h"

enum { TOKENS = 100 };

static const char *device;

static minf_request *embed(minf_engine *engine, const char *pooling, const int32_t *ids) {
  minf_options *options = make_options("pooling=%s", pooling);
  minf_request *request = NULL;
  assert_ok(minf_submit_embedding(engine, options, ids, TOKENS, &request));
  minf_options_free(options);
  return request;
}

// The generation fills its page while the text is half done, and takes one of the text's two.
static void a_preempted_text_counts_each_token_once(void **state) {
  (void)state;
  int32_t ids[TOKENS];
  for (int i = 0; i < TOKENS; i++) ids[i] = 7 * i + 1;
  minf_options *options = make_options(
      "device=%s,threads=1,dtype=f32,context=192,cache-tokens=256,sequences=3,chunk-tokens=1,max-tokens=90,"
      "ignore-eos",
      device);
  minf_model *model = NULL;
  minf_engine *engine = NULL;
  assert_ok(minf_model_open(&model, TINY, options));
  assert_ok(minf_engine_open(&engine, model, options));
  static const char *const poolings[] = {"mean", "last", "none"};
  for (size_t i = 0; i < COUNT_OF(poolings); i++) {
    minf_request *alone = embed(engine, poolings[i], ids), *generation = NULL;
    assert_null(minf_request_embedding(alone, NULL, NULL));
    finish(engine, alone);
    assert_ok(minf_submit(engine, options, ids + 1, 50, &generation));
    for (int step = 0; step < 60; step++) assert_ok(minf_step(engine));
    minf_request *beside = embed(engine, poolings[i], ids);
    finish(engine, beside);
    assert_int_equal(minf_engine_get(engine, "preemptions"), i + 1);
    assert_null(minf_request_embedding(generation, NULL, NULL));

    size_t rows = 0, width = 0;
    const float *expected = minf_request_embedding(alone, NULL, NULL),
                *found = minf_request_embedding(beside, &rows, &width);
    assert_int_equal(rows, i == 2 ? TOKENS : 1);
    assert_int_equal(width, minf_model_get(model, "width"));
    for (size_t j = 0; j < rows * width; j++) assert_true(fabsf(found[j] - expected[j]) < 3e-4F);
    minf_request_free(alone);
    minf_request_free(beside);
    minf_request_free(generation);
  }
  minf_engine_close(engine);
  minf_model_close(model);
  minf_options_free(options);
}

int main(int argc, char **argv) {
  device = device_under_test(argc, argv);
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_preempted_text_counts_each_token_once)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
