// Writing files, opening libraries and the clock.
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "engine/base/clock.h"
#include "engine/base/dl.h"
#include "engine/base/file.h"

static void a_file_is_replaced_whole_in_folders_made_for_it(void **state) {
  (void)state;
  char folder[] = "/tmp/minf-test-XXXXXX";
  assert_non_null(mkdtemp(folder));
  assert_int_equal(chdir(folder), 0);
  Error error;
  assert_true(file_replace("a/b/file", "an older, ", "longer text", 11, &error));
  assert_true(file_replace("a/b/file", "new", "\0!", 2, &error));
  size_t size = 0;
  char *text = file_read("a/b/file", 100, &size, &error);
  assert_int_equal(size, 5);
  assert_memory_equal(text, "new\0!", 5);
  free(text);

  assert_false(file_replace("a/b", "over a folder", "", 0, &error));
  assert_false(file_make_parents("a/b/file/c/d", &error));
  assert_non_null(strstr(error.message, "a/b/file: cannot make the folder"));
  // A draft that was left behind would keep a folder from going.
  assert_true(unlink("a/b/file") == 0 && rmdir("a/b") == 0 && rmdir("a") == 0);
  assert_true(chdir("/") == 0 && rmdir(folder) == 0);
}

static void a_failed_write_leaves_its_reason(void **state) {
  (void)state;
  assert_false(file_write_all(-1, "x", 1));
  assert_int_equal(errno, EBADF);
}

static void symbols_are_bound_or_named(void **state) {
  (void)state;
  assert_null(dl_open("libminf-absent.so", "/nowhere"));
  void *library = dl_open("libm.so.6", "/nowhere");
  assert_non_null(library);
  double (*root)(double) = NULL, (*absent)(double) = NULL;
  const DlSymbol symbols[] = {{"sqrt", (void *)&root}, {"minf_absent", (void *)&absent}};
  assert_string_equal(dl_bind(library, symbols, 2), "minf_absent");
  assert_null(dl_bind(library, symbols, 1));
  assert_true(root && root(9) == 3);
}

static void the_clock_counts_a_sleep(void **state) {
  (void)state;
  const int64_t start = nanoseconds_now();
  assert_int_equal(usleep(2000), 0);
  assert_true(nanoseconds_now() - start >= 2000000);
  assert_true(seconds_now() >= 1e-9 * (double)(start + 2000000));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_file_is_replaced_whole_in_folders_made_for_it),
      cmocka_unit_test(a_failed_write_leaves_its_reason),
      cmocka_unit_test(symbols_are_bound_or_named),
      cmocka_unit_test(the_clock_counts_a_sleep),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
