// The growing buffer, and JSON written into it.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "engine/base/json_writer.h"

static void a_buffer_grows_and_ends_in_a_nul(void **state) {
  (void)state;
  TextBuffer text = {0};
  buffer_add(&text, NULL, 0);
  assert_string_equal(text.bytes, "");
  for (int i = 0; i < 1000; i++) buffer_format(&text, "%03d", i);
  assert_int_equal(text.length, 3000);
  assert_string_equal(text.bytes + 2994, "998999");
  buffer_cut(&text, 4);
  buffer_add(&text, "a\0b", 3);
  assert_memory_equal(text.bytes, "0000a\0b", 8);
  buffer_free(&text);
}

static void a_failure_sticks_and_keeps_the_earlier_bytes(void **state) {
  (void)state;
  TextBuffer text = {0};
  Error error;
  buffer_put(&text, "kept");
  assert_true(buffer_check(&text, &error));
  assert_null(buffer_reserve(&text, SIZE_MAX - 2));
  json_put_string(&text, "key", "lost");
  assert_string_equal(text.bytes, "kept");
  assert_false(buffer_check(&text, &error));
  assert_int_equal(error.kind, ERROR_MEMORY);
  buffer_free(&text);
}

static void values_get_their_commas_and_keys(void **state) {
  (void)state;
  TextBuffer json = {0};
  json_begin(&json, NULL, '{');
  json_put_ids(&json, "ids", (const int32_t[]){0, -7}, 2);
  json_put_integer(&json, "least", INT64_MIN);
  json_end(&json, '}');
  buffer_put(&json, "\n");
  json_begin(&json, NULL, '[');
  json_put_bool(&json, NULL, false);
  const double numbers[] = {0, 2, -0.00125, 1.0 / 3, 1e-5, 3e8, NAN, INFINITY};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) json_put_number(&json, NULL, numbers[i]);
  json_end(&json, ']');
  assert_string_equal(json.bytes,
                      "{\"ids\": [0, -7], \"least\": -9223372036854775808}\n"
                      "[false, 0, 2.0, -0.00125, 0.333333333, 1e-05, 300000000, null, null]");
  buffer_free(&json);
}

static void strings_are_escaped_in_both_spellings(void **state) {
  (void)state;
  const char *text = "\"\\\n\x01\x7F\u00E9\u2028\xE2\x82";
  TextBuffer json = {0};
  json_put_string(&json, NULL, text);
  json_put_api_string(&json, NULL, text);
  json_put_bytes(&json, NULL, "\0", 1);
  assert_string_equal(json.bytes,
                      "\"\\\"\\\\\\n\\u0001\\u007f\u00E9\\u2028\\ufffd\\ufffd\", "
                      "\"\\u0022\\u005c\\u000a\\u0001\x7F\u00E9\u2028\\ufffd\\ufffd\", \"\\u0000\"");
  buffer_free(&json);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_buffer_grows_and_ends_in_a_nul),
      cmocka_unit_test(a_failure_sticks_and_keeps_the_earlier_bytes),
      cmocka_unit_test(values_get_their_commas_and_keys),
      cmocka_unit_test(strings_are_escaped_in_both_spellings),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
