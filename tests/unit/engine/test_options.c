// The option table, and what each type of option accepts.
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "engine/api/options.h"
#include "engine/base/memory.h"
#include "tests/unit/engine/support.h"

static void every_row_is_complete_and_takes_its_own_default(void **state) {
  (void)state;
  static const char *const fields[] = {"name", "scope", "type", "values", "help"};
  minf_options *options = make_options("%s", "");
  for (Option i = 0; i < OPTION_COUNT; i++) {
    for (size_t f = 0; f < COUNT_OF(fields); f++) assert_true(strlen(minf_option_field(i, fields[f])) > 0);
    const char *name = minf_option_field(i, "name"), *preset = minf_option_field(i, "default");
    assert_contains("model engine text chat request reply embedding", minf_option_field(i, "scope"));
    for (Option j = 0; j < i; j++) assert_string_not_equal(minf_option_field(j, "name"), name);
    if (*preset) assert_ok(minf_options_set(options, name, preset));
    assert_int_equal(option_uint64(options, i), option_uint64(NULL, i));
    assert_string_equal(option_text(options, i), option_text(NULL, i));
  }
  assert_null(minf_option_field(OPTION_COUNT, "name"));
  assert_null(minf_option_field(0, "colour"));
  assert_null(minf_option_field(0, NULL));
  minf_options_free(options);
}

static void wrong_values_are_refused_and_change_nothing(void **state) {
  (void)state;
  static const char *const wrong[][2] = {
      {"top-k", "-1"},
      {"top-k", "1.5"},
      {"top-k", ""},
      {"top-k", " 3"},
      {"top-k", "3x"},
      {"top-k", "2147483648"},
      {"sequences", "0"},
      {"seed", "18446744073709551616"},
      {"top-p", "nan"},
      {"top-p", "1.01"},
      {"top-p", "0,5"},
      {"top-p", "0x1p-1"},
      {"top-p", "."},
      {"temperature", "inf"},
      {"temperature", "-1"},
      {"temperature", "1e999"},
      {"dtype", "f1"},
      {"dtype", "f32, f16"},
      {"dtype", ""},
      {"offline", "yes"},
      {"device", "gpu"},
      {"device", "cuda:"},
      {"device", "cuda:N"},
      {"device", "cuda:-1"},
      {"stop", ""},
      {"stop", "\xC3"},
      {"top-logprobs", "21"},
      {"repetition-penalty", "0"},
      {"logit-bias", "5"},
      {"logit-bias", "5:"},
      {"logit-bias", ":1"},
      {"logit-bias", "-5:1"},
      {"logit-bias", "5:101"},
      {"logit-bias", "5:nan"},
      {"logit-bias", "4294967301:1"},
      {"logit-bias", "5:inf"},
      {"stop-token", "-1"},
      {"stop-token", "x"},
      {"stop-token", "4294967301"},
      {"presence-penalty", "-2.1"},
  };
  minf_options *options = make_options("top-k=7,dtype=bf16,device=cuda:12");
  for (size_t i = 0; i < COUNT_OF(wrong); i++) {
    assert_fails(minf_options_set(options, wrong[i][0], wrong[i][1]), MINF_ERROR_USAGE, wrong[i][0]);
  }
  assert_int_equal(option_int(options, OPTION_TOP_K), 7);
  assert_string_equal(option_text(options, OPTION_DTYPE), "bf16");
  assert_fails(minf_options_set(options, "dtype", "\x1B[2J"), MINF_ERROR_USAGE,
               "\"?[2J\"; it takes auto, f32");
  assert_fails(minf_options_set(options, "top_k", "1"), MINF_ERROR_USAGE, "no option \"top_k\"");
  minf_options_free(options);
}

static void copies_are_independent_and_null_restores_a_default(void **state) {
  (void)state;
  minf_options *options = make_options("stop=one,stop=two,max-tokens=5,revision=v2"), *copy = NULL;
  assert_ok(minf_options_create(&copy, options));
  assert_ok(minf_options_set(options, "stop", NULL));
  assert_ok(minf_options_set(options, "max-tokens", NULL));
  assert_string_equal(option_text(options, OPTION_STOP), "");
  assert_int_equal(option_int(options, OPTION_MAX_TOKENS), 128);
  minf_options_free(options);
  assert_int_equal(option_list_bytes(option_text(copy, OPTION_STOP)), 9);
  assert_memory_equal(option_text(copy, OPTION_STOP), "one\0two\0", 9);
  assert_int_equal(option_int(copy, OPTION_MAX_TOKENS), 5);
  assert_string_equal(option_text(copy, OPTION_REVISION), "v2");
  minf_options_free(copy);
}

static void stop_strings_are_limited_in_all(void **state) {
  (void)state;
  minf_options *options = make_options("%s", "");
  for (int i = 0; i < 1024; i++) assert_ok(minf_options_set(options, "stop", "END"));
  assert_fails(minf_options_set(options, "stop", "x"), MINF_ERROR_USAGE, "at most 4096 bytes");
  minf_options_free(options);
}

// Where no locale with a decimal comma is installed, this runs in the C locale.
static void numbers_parse_with_a_point_in_any_locale(void **state) {
  (void)state;
  setlocale(LC_ALL, "de_DE.UTF-8");
  minf_options *options = make_options("top-p=0.5,temperature=25e-2");
  setlocale(LC_ALL, "C");
  assert_near(option_float(options, OPTION_TOP_P), 0.5, 0);
  assert_near(option_float(options, OPTION_TEMPERATURE), 0.25, 0);
  minf_options_free(options);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_row_is_complete_and_takes_its_own_default),
      cmocka_unit_test(wrong_values_are_refused_and_change_nothing),
      cmocka_unit_test(copies_are_independent_and_null_restores_a_default),
      cmocka_unit_test(stop_strings_are_limited_in_all),
      cmocka_unit_test(numbers_parse_with_a_point_in_any_locale),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
