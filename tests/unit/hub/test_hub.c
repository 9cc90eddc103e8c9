// The hub loader's pure parts. tests/hub runs the rest against a mock hub.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "engine/base/memory.h"
#include "loaders/hub/hub.h"
#include "loaders/hub/names.h"

static void hub_names_are_told_from_paths(void **state) {
  (void)state;
  const char *const names[] = {"gpt2", "openai-community/gpt2", "Qwen/Qwen2.5-0.5B", "a_b/_c"};
  const char *const others[] = {"",     "/gpt2",  "gpt2/", "./gpt2", "../gpt2",    "a/..", "a/b/c",
                                "a//b", "~/gpt2", "a--b",  "a-/b",   "a/-b",       "-a",   "random:gpt2",
                                "a b",  "a\n",    "a?b",   "a%2Fb",  "caf\xC3\xA9"};
  for (size_t i = 0; i < COUNT_OF(names); i++) assert_true(hub_is_name(names[i]));
  for (size_t i = 0; i < COUNT_OF(others); i++) assert_false(hub_is_name(others[i]));
}

static void the_longest_name_is_escaped_whole(void **state) {
  (void)state;
  assert_string_equal(name_escape("refs/pr/1 v1.0+x").text, "refs%2Fpr%2F1%20v1.0%2Bx");
  char name[NAME_MAX_BYTES + 2] = "";
  memset(name, '+', NAME_MAX_BYTES);
  assert_true(name_is_file(name));
  assert_int_equal(strlen(name_escape(name).text), 3 * NAME_MAX_BYTES);
  name[NAME_MAX_BYTES] = '+';
  assert_false(name_is_file(name));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(hub_names_are_told_from_paths),
      cmocka_unit_test(the_longest_name_is_escaped_whole),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
