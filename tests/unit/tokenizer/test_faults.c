// Fails the Nth allocation or read, for every N, while a tokenizer opens and encodes, and cuts its file
// short.
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "tests/unit/faults.h"
#include "tests/unit/tokenizer/helpers.h"

static bool open_and_encode(const char *name, Encoding *encoding, Error *error) {
  static const char text[] =
      "cafe\u0301 <a> \u1C89 123 zzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzz<|endoftext|>";
  Tokenizer *tokenizer = tokenizer_open(path_in(FIXTURES, name).text, NULL, error);
  const bool encoded = tokenizer && tokenizer_encode(tokenizer, text, strlen(text),
                                                     ENCODE_SPANS | ENCODE_ADD_SPECIAL, encoding, error);
  tokenizer_close(tokenizer);
  return encoded;
}

// Returns how many of those calls made it fail.
static int fail_each(const char *name, FaultKind kind, const Encoding *expected) {
  const int held = faults_held();
  int failures = 0;
  bool injected = true;
  for (int n = 1; injected; n++) {
    Encoding encoding = {0};
    Error error;
    faults_arm(kind, n);
    const bool encoded = open_and_encode(name, &encoding, &error);
    injected = faults_calls(kind) >= n;
    faults_arm(kind, 0);
    if (encoded) {  // PCRE2 does without its JIT
      assert_int_equal(encoding.count, expected->count);
      assert_memory_equal(encoding.ids, expected->ids, expected->count * sizeof *expected->ids);
    } else {
      assert_true(injected);
      expect_error(&error, error.kind, faults_message(kind));
      failures++;
    }
    encoding_free(&encoding);
    assert_int_equal(faults_held(), held);
  }
  return failures;
}

static void fail_every_call(const char *name) {
  Encoding expected = {0};
  Error error;
  assert_true(open_and_encode(name, &expected, &error));
  assert_true(fail_each(name, FAULT_ALLOCATION, &expected) + fail_each(name, FAULT_READ, &expected) > 40);
  encoding_free(&expected);
}

static void survives_every_failure(void **state) {
  (void)state;
  static const char *const names[] = {"loose", "smollm2", "qwen2",  "llama3",
                                      "added", "unknown", "llama2", "mistral"};
  for (size_t i = 0; i < COUNT_OF(names); i++) fail_every_call(names[i]);
}

static void refuses_a_cut_file(void **state) {
  Error error;
  size_t size = 0;
  char *bytes = file_read(FIXTURES "/llama3/tokenizer.json", SIZE_MAX, &size, &error);
  assert_non_null(bytes);
  const Path path = write_file(*state, "cut.json", bytes, size);
  free(bytes);
  tokenizer_close(open_or_fail(path.text));
  // The last byte is a newline. Among the tables' entries, which are all alike, a prime stride is enough.
  for (size_t length = size - 2; length > 0; length -= length > 1500 && length < size - 100 ? 17 : 1) {
    assert_int_equal(truncate(path.text, (off_t)length), 0);
    assert_null(tokenizer_open(path.text, NULL, &error));
    expect_error(&error, ERROR_FILE, "cut off");
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(survives_every_failure),
      cmocka_unit_test_setup_teardown(refuses_a_cut_file, make_folder, remove_folder)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
