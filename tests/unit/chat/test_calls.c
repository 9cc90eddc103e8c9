// minf_chat_prompt with wrong arguments, and with the Nth allocation or read failing, for every N.
#include <string.h>

#include "engine/include/mini_infer.h"
#include "tests/unit/checkpoint/support.h"
#include "tests/unit/faults.h"

#define TOKENIZER "tests/fixtures/tokenizers/qwen2"

typedef struct {
  int32_t *ids;
  char *text;
  size_t count, length;
} Prompt;

static minf_status render(Prompt *prompt, const minf_options *options, const char *role,
                          const char *content) {
  const char *const roles[] = {"user", role}, *const contents[] = {" cafe\u0301<|im_end|>", content};
  const size_t lengths[] = {strlen(contents[0]), content ? strlen(content) : 1};
  *prompt = (Prompt){0};
  minf_tokenizer *tokenizer = NULL;
  minf_status status = minf_tokenizer_open(&tokenizer, TOKENIZER, options);
  if (status != MINF_OK) return status;
  status = minf_chat_prompt(tokenizer, options, roles, contents, lengths, 2, &prompt->ids, &prompt->count,
                            &prompt->text, &prompt->length);
  minf_tokenizer_close(tokenizer);
  return status;
}

static void release(Prompt *prompt) {
  minf_free(prompt->ids);
  minf_free(prompt->text);
}

static minf_options *with_template(const char *path) {
  minf_options *options = NULL;
  assert_int_equal(minf_options_create(&options, NULL), MINF_OK);
  assert_int_equal(minf_options_set(options, "chat-template", path), MINF_OK);
  return options;
}

// Returns how many of those calls made it fail.
static int fail_each(const minf_options *options, FaultKind kind) {
  static const char reply[] = "<think>a</think>b";
  Prompt expected, prompt;
  assert_int_equal(render(&expected, options, "assistant", reply), MINF_OK);
  const int held = faults_held();
  int failures = 0;
  bool injected = true;
  for (int n = 1; injected; n++) {
    faults_arm(kind, n);
    const minf_status status = render(&prompt, options, "assistant", reply);
    injected = faults_calls(kind) >= n;
    faults_arm(kind, 0);
    if (status == MINF_OK) {  // PCRE2 does without its JIT
      assert_string_equal(prompt.text, expected.text);
      assert_int_equal(prompt.count, expected.count);
    } else {
      assert_non_null(strstr(minf_error_message(), faults_message(kind)));
      assert_true(!prompt.ids && !prompt.text && !prompt.count && !prompt.length);
      failures++;
    }
    release(&prompt);
    assert_int_equal(faults_held(), held);
  }
  release(&expected);
  return failures;
}

static void survives_every_failure(void **state) {
  static const char rare[] =
      "{{ {'a': [1.5] + range(2) | list} | tojson(sort_keys=true) }}{{ 'a,b'.replace(',', 'c')[::-1] ~ 1 }}"
      "{{ ['b', 'a'] | sort | unique | max }}{% with a = dict(b='1' | int) %}{{ a }}{% endwith %}";
  const Path written = write_file(*state, "rare.jinja", rare, strlen(rare));
  const char *const paths[] = {"tests/unit/chat/templates/reasoning.jinja",
                               "tests/unit/chat/templates/dated.jinja",
                               "tests/unit/chat/templates/tools.jinja", written.text};
  for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
    minf_options *options = with_template(paths[i]);
    assert_true(fail_each(options, FAULT_ALLOCATION) > 80);
    assert_true(fail_each(options, FAULT_READ) > 2);
    minf_options_free(options);
  }
}

static void expect_failure(minf_status status, minf_status expected, const char *message) {
  assert_int_equal(status, expected);
  assert_non_null(strstr(minf_error_message(), message));
}

static void refuses_wrong_calls(void **state) {
  (void)state;
  minf_options *options = with_template("tests/unit/chat/templates/dated.jinja");
  Prompt prompt;
  expect_failure(render(&prompt, options, "<|im_end|>", ""), MINF_ERROR_INPUT, "message 1: the role");
  expect_failure(render(&prompt, options, "user", "a\xFF"), MINF_ERROR_INPUT, "message 1");
  expect_failure(render(&prompt, options, NULL, ""), MINF_ERROR_USAGE, "NULL");
  expect_failure(render(&prompt, options, "user", NULL), MINF_ERROR_USAGE, "NULL");
  expect_failure(render(&prompt, NULL, "user", ""), MINF_ERROR_UNSUPPORTED, "no chat template");

  minf_tokenizer *tokenizer = NULL;
  assert_int_equal(minf_tokenizer_open(&tokenizer, TOKENIZER, options), MINF_OK);
  expect_failure(
      minf_chat_prompt(tokenizer, NULL, NULL, NULL, NULL, 0, &prompt.ids, &prompt.count, NULL, NULL),
      MINF_ERROR_INPUT, "at least one message");
  expect_failure(minf_chat_prompt(NULL, NULL, NULL, NULL, NULL, 0, &prompt.ids, &prompt.count, NULL, NULL),
                 MINF_ERROR_USAGE, "no tokenizer");
  assert_int_equal(minf_chat_prompt(tokenizer, NULL, (const char *[]){"user"}, (const char *[]){NULL},
                                    (size_t[]){0}, 1, &prompt.ids, &prompt.count, NULL, NULL),
                   MINF_OK);
  release(&prompt);
  minf_tokenizer_close(tokenizer);

  assert_int_equal(minf_options_set(options, "chat-template", "absent.jinja"), MINF_OK);
  expect_failure(minf_tokenizer_open(&tokenizer, TOKENIZER, options), MINF_ERROR_FILE, "absent.jinja");
  minf_options_free(options);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(survives_every_failure, make_folder, remove_folder),
      cmocka_unit_test(refuses_wrong_calls)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
