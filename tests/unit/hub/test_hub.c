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
#include "loaders/hub/sha256.h"

static void expect_digest(const char *text, int repeats, const char *expected) {
  Sha256 hash = sha256_start();
  for (int i = 0; i < repeats; i++) sha256_add(&hash, text, strlen(text));
  char hex[SHA256_HEX_DIGITS + 1];
  sha256_finish(&hash, hex);
  assert_string_equal(hex, expected);
}

// The digests are sha256sum's. From 56 bytes on, the length no longer fits in the last block.
static void sha256_matches_at_block_edges(void **state) {
  (void)state;
  expect_digest("", 1, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  expect_digest("abc", 1, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  expect_digest("a", 55, "9f4390f8d30c2dd92ec9f095b65e2b9ae9b0a925a5258e241c9f1e910f734318");
  expect_digest("a", 56, "b35439a4ac6f0948b6d6f9e3c6af0f5f590ce20f1bde7090ef7970686ec6738a");
  expect_digest("ab", 32, "271a413bd339c5709fdceaec41f14f11e9fbfb5042d72d331c65f32b284cd09a");
  expect_digest("seven b", 100000, "9f2d613434b94b57184a40900b8a93e8816da063e57b39ebdf938286be121871");
}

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
      cmocka_unit_test(sha256_matches_at_block_edges),
      cmocka_unit_test(hub_names_are_told_from_paths),
      cmocka_unit_test(the_longest_name_is_escaped_whole),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
