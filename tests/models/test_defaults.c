// What minf_model_default makes of generation_config.json.
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/include/mini_infer.h"
#include "tests/unit/checkpoint/support.h"

static void count_notice(void *count, const char *message) {
  assert_non_null(strstr(message, "generation_config.json: "));
  ++*(int *)count;
}

static void copy_model(const char *folder) {
  static const char *const names[] = {"config.json", "model.safetensors"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    size_t size = 0;
    char *bytes = file_read(path_in(LLAMA_MODEL, names[i]).text, SIZE_MAX, &size, &(Error){0});
    assert_non_null(bytes);
    write_file(folder, names[i], bytes, size);
    free(bytes);
  }
}

static void gives_what_the_options_take(void **state) {
  static const char *const options[] = {"temperature",        "top-k",      "top-p", "min-p",
                                        "repetition-penalty", "max-tokens", "seed"};
  static const struct {
    const char *file;
    const char *values[COUNT_OF(options)];
    int notices;
  } cases[] = {
      {NULL, {0}, 0},
      {"{\"top_p\": null}", {0}, 0},
      {"{\"do_sample\": true, \"temperature\": 0.7, \"top_k\": 20, \"top_p\": 0.8, \"min_p\": 1e-2, "
       "\"repetition_penalty\": 1.05, \"max_new_tokens\": 2048}",
       {"0.7", "20", "0.8", "1e-2", "1.05", "2048"},
       0},
      {"{\"do_sample\": true}", {"1"}, 0},
      {"{\"do_sample\": false}", {"0"}, 0},
      {"{\"temperature\": 0.6, \"top_p\": 0.9}", {"0", NULL, "0.9"}, 0},
      {"{\"do_sample\": true, \"temperature\": NaN, \"top_k\": -1, \"top_p\": [1], \"min_p\": 0.1}",
       {[3] = "0.1"},
       3},
  };
  copy_model(*state);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    if (cases[i].file) write_file(*state, "generation_config.json", cases[i].file, strlen(cases[i].file));
    int notices = 0;
    minf_options *settings = NULL;
    minf_model *model = NULL;
    assert_int_equal(minf_options_create(&settings, NULL), MINF_OK);
    assert_int_equal(minf_options_set(settings, "device", "cpu"), MINF_OK);
    minf_options_on_notice(settings, count_notice, &notices);
    assert_int_equal(minf_model_open(&model, *state, settings), MINF_OK);
    assert_int_equal(notices, cases[i].notices);
    for (size_t j = 0; j < COUNT_OF(options); j++) {
      const char *value = minf_model_default(model, options[j]), *expected = cases[i].values[j];
      assert_string_equal(value ? value : "none", expected ? expected : "none");
    }
    assert_null(minf_model_default(model, NULL));
    assert_int_equal(minf_model_get(model, "eos_token"), 36);
    minf_model_close(model);
    minf_options_free(settings);
  }
  assert_null(minf_model_default(NULL, "temperature"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(gives_what_the_options_take, make_folder, remove_folder)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
