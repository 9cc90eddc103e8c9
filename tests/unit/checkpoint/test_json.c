// Paths, whole files and JSON.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/base/utf8.h"
#include "loaders/json.h"
#include "tests/unit/checkpoint/support.h"

static void expect_text(char *text, const char *expected) {
  assert_string_equal(text, expected);
  free(text);
}

static void joins_and_splits_paths(void **state) {
  (void)state;
  Error error;
  expect_text(path_join("a", "b", &error), "a/b");
  expect_text(path_join("a/", "b", &error), "a/b");
  expect_text(path_parent("a/b/c", &error), "a/b");
  expect_text(path_parent("/c", &error), "/");
  expect_text(path_parent("c", &error), ".");
}

static void reads_only_regular_files_within_the_limit(void **state) {
  Error error;
  size_t size = 0;
  const Path file = write_file(*state, "file", "a\0c", 3), pipe = path_in(*state, "pipe");
  char *text = file_read(file.text, 3, &size, &error);
  assert_int_equal(size, 3);
  assert_memory_equal(text, "a\0c", 4);
  free(text);
  assert_null(file_read(file.text, 2, &size, &error));
  expect_error(&error, ERROR_FILE, "file: has 3 bytes, above the limit of 2");
  assert_null(file_read(*state, 9, &size, &error));
  expect_error(&error, ERROR_FILE, "expected a file, found a folder");
  assert_null(file_read(pipe.text, 9, &size, &error));
  expect_error(&error, ERROR_FILE, "pipe: cannot open: No such file");
  assert_int_equal(mkfifo(pipe.text, 0600), 0);
  assert_null(file_read(pipe.text, 9, &size, &error));
  expect_error(&error, ERROR_FILE, "found a pipe");
}

static Json parsed(const char *text) {
  Json json;
  Error error;
  if (!json_parse(&json, "f.json", text, strlen(text), &error)) fail_msg("%s", error.message);
  return json;
}

static void expect_refusal(const char *text, size_t size, const char *message) {
  Json json;
  Error error;
  assert_false(json_parse(&json, "f.json", text, size, &error));
  assert_null(json.value);
  expect_error(&error, ERROR_FILE, message);
}

static void takes_what_editors_and_python_write(void **state) {
  (void)state;
  static const char *const texts[] = {
      "\xEF\xBB\xBF{\r\n\"n\": 7\r\n}\r\n",
      "{\"a\": Infinity, \"b\": -Infinity, \"c\": NaN, \"d\": 1000000000000000019884624838656, \"n\": 7}",
      "{\"\\u006e\": 7, \"it's\": \"\\\"'\\u0000\", \"\\\\u0000\": 1}",
      "{\"n\": 1, \"n\": 7}",
  };
  for (size_t i = 0; i < COUNT_OF(texts); i++) {
    Json json = parsed(texts[i]);
    Error error;
    int n = 0;
    assert_true(json_get_int(&n, &json, "n", 0, 9, &error));
    assert_int_equal(n, 7);
    json_close(&json);
  }
}

static void says_what_is_wrong_with_a_text(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {" \n", "f.json: is empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\n<!DOCTYPE html>", "HTML page"},
      {"\xFF\xFE{", "UTF-16"},
      {"{\n\"a\": 1,\n}", "f.json: invalid JSON at line 3"},
      {"{\"a\": [1", "cut off"},
      {"{\"a\": \"\\", "cut off"},
      {"{} {}", "invalid JSON"},
      {"{/* */}", "invalid JSON"},
      {"{'a': 1}", "double quotes"},
      {"[\"\xC0\x80\"]", "(byte 2): not UTF-8"},
      {"[\"\xED\xA0\x80\"]", "not UTF-8"},
      {"{\"a\\u0000b\" : 1}", "a key that holds \\u0000"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) expect_refusal(cases[i][0], strlen(cases[i][0]), cases[i][1]);
  expect_refusal("{}\0x", 4, "a NUL byte");
}

// The first of each 1,024 characters that share a high surrogate.
static void escaped_characters_are_exact_or_refused(void **state) {
  (void)state;
  int refused = 0;
  for (uint32_t block = 0; block < 1024; block++) {
    char text[32], expected[UTF8_MAX_BYTES + 1] = "";
    snprintf(text, sizeof text, "\"\\u%04x\\udc00\"", 0xD800 + block);
    utf8_encode(expected, 0x10000 + 1024 * block);
    Json json;
    Error error;
    if (json_parse(&json, "f.json", text, strlen(text), &error)) {
      assert_string_equal(json_object_get_string(json.value), expected);
    } else {
      expect_error(&error, ERROR_FILE, "write the character itself");
      refused++;
    }
    json_close(&json);
  }
  assert_int_equal(refused, 2 * 16);
}

static void limits_depth_and_values(void **state) {
  (void)state;
  enum { SIZE = 5 << 20 };
  char *text = calloc(SIZE, 1);
  memset(text, '[', JSON_MAX_DEPTH);
  memset(text + JSON_MAX_DEPTH, ']', JSON_MAX_DEPTH);
  Json deepest = parsed(text);
  json_close(&deepest);
  memset(text, '[', SIZE);
  expect_refusal(text, JSON_MAX_DEPTH + 1, "nested deeper than the limit of 64");
  expect_refusal(text, SIZE, "too many values");
  free(text);
}

static void getters_name_file_and_field(void **state) {
  (void)state;
  Json root = parsed(
      "{\"a\": [{\"n\": 1.5, \"big\": 18446744073709551616, \"low\": -1, \"none\": null,"
      " \"nan\": NaN, \"s\": \"x\\u0000y\", \"\\u001b[2J\": 1}]}");
  const Json list = json_field(&root, "a"), item = json_item(&list, 0);
  Error error;
  int n = 5;
  int64_t wide = 0;
  double number = 0;
  bool flag = false;
  const char *text = NULL;
  size_t length = 0;
  assert_true(json_get_int(&n, &item, "none", 0, 9, &error) &&
              json_get_int(&n, &item, "absent", 0, 9, &error));
  assert_int_equal(n, 5);
  assert_false(json_get_int(&n, &item, "n", 0, 9, &error));
  expect_error(&error, ERROR_FILE, "f.json: a[0].n: expected an integer, found a decimal");
  assert_false(json_get_int(&n, &item, "low", 0, 9, &error));
  expect_error(&error, ERROR_FILE, "a[0].low: is -1, but must be at least 0");
  assert_false(json_get_int64(&wide, &item, "big", 0, INT64_MAX, &error));
  expect_error(&error, ERROR_FILE, "a[0].big: does not fit");
  assert_true(json_get_double(&number, &item, "low", &error) && number == -1);
  assert_false(json_get_double(&number, &item, "nan", &error));
  expect_error(&error, ERROR_FILE, "a[0].nan: must be finite");
  assert_true(json_get_text(&text, &length, &item, "s", &error));
  assert_int_equal(length, 3);
  assert_false(json_get_text(&text, NULL, &item, "s", &error));
  expect_error(&error, ERROR_FILE, "a[0].s: must not hold");
  assert_false(json_get_bool(&flag, &item, "\x1B[2J", &error));
  expect_error(&error, ERROR_FILE, "a[0].?[2J: expected true or false");
  assert_null(json_item(&list, 1).value);
  assert_null(json_field(&list, "n").value);
  json_close(&root);
}

// AddressSanitizer cannot run in a limited address space.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif
int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(joins_and_splits_paths),
      cmocka_unit_test_setup_teardown(reads_only_regular_files_within_the_limit, make_folder, remove_folder),
      cmocka_unit_test(takes_what_editors_and_python_write),
      cmocka_unit_test(says_what_is_wrong_with_a_text),
      cmocka_unit_test(escaped_characters_are_exact_or_refused),
      cmocka_unit_test(limits_depth_and_values),
      cmocka_unit_test(getters_name_file_and_field),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
