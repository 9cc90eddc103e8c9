// Checked sizes, allocation and error messages.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "engine/base/memory.h"

static void sizes_do_not_wrap(void **state) {
  (void)state;
  assert_int_equal(size_product(3, 5), 15);
  assert_int_equal(size_product(SIZE_MAX, 0), 0);
  assert_int_equal(size_product(SIZE_MAX / 2 + 1, 2), SIZE_MAX);
  assert_int_equal(ceil_div(INT32_MAX, 64), 1 << 25);
  assert_int_equal(ceil_div(0, 64), 0);
  assert_int_equal(round_up(64, 64), 64);
  assert_int_equal(round_up(65, 64), 128);
}

static void allocations_are_zeroed_or_aligned_and_never_null(void **state) {
  (void)state;
  Error error;
  for (size_t count = 0; count < 100; count += 33) {
    char *zeroed = allocate(count, 3, &error), *aligned = allocate_aligned(count, 3, &error);
    assert_true(zeroed && aligned && (uintptr_t)aligned % 64 == 0);
    for (size_t i = 0; i < 3 * count; i++) assert_int_equal(zeroed[i], 0);
    free(zeroed);
    free(aligned);
  }
}

static void impossible_sizes_are_errors(void **state) {
  (void)state;
  Error first = {0}, second = {0};
  assert_null(allocate(SIZE_MAX / 4 + 2, 4, &first));  // would wrap to 4 bytes
  assert_null(allocate_aligned(SIZE_MAX / 4 + 2, 4, &second));
  assert_true(first.kind == ERROR_MEMORY && second.kind == ERROR_MEMORY);
}

static void arrays_double_and_survive_a_failure(void **state) {
  (void)state;
  Error error;
  int *items = NULL;
  size_t capacity = 0;
  for (int i = 0; i < 100; i++) {
    assert_true(grow_array(&items, &capacity, i + 1, sizeof *items, &error));
    items[i] = i;
  }
  assert_false(grow_array(&items, &capacity, SIZE_MAX / 4 + 2, sizeof *items, &error));
  assert_int_equal(capacity, 128);
  for (int i = 0; i < 100; i++) assert_int_equal(items[i], i);
  free(items);
}

static void long_text_is_kept_whole_and_long_messages_are_cut(void **state) {
  (void)state;
  Error error;
  char *text = format_text(&error, "%5000s", "end");
  assert_string_equal(text + 4997, "end");
  error_set(&error, ERROR_FILE, "%s", "cause");
  error_prefix(&error, "file %d", 2);
  assert_string_equal(error.message, "file 2: cause");
  error_prefix(&error, "%s", text);
  assert_non_null(strstr(error.message, "cause"));
  assert_int_equal(error.kind, ERROR_FILE);
  error_set(&error, ERROR_FILE, "%s", text);
  assert_int_equal(strlen(error.message), ERROR_MESSAGE_BYTES - 1);
  free(text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(sizes_do_not_wrap),
      cmocka_unit_test(allocations_are_zeroed_or_aligned_and_never_null),
      cmocka_unit_test(impossible_sizes_are_errors),
      cmocka_unit_test(arrays_double_and_survive_a_failure),
      cmocka_unit_test(long_text_is_kept_whole_and_long_messages_are_cut),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
