// A file that `tune` wrote on an H100 in format 1 must still be read, with the same meaning.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "kernels/cuda/tuning/tuning_file.h"

static void test_format_1_is_read(void **state) {
  (void)state;
  const TuningKey key = {.gpu = "NVIDIA H100 80GB HBM3, 132 multiprocessors, sm_90a",
                         .driver = "580.178.04, CUDA 13.0",
                         .program = "0.1.0, kernels 2569ca72005a35eb",
                         .plan = "f16, 12 layers, width 768, 12 heads, stages 4372ecb8610eaeae"};
  static Tuning tuning;
  Error error;
  assert_true(tuning_read(&tuning, "tests/compat/frozen/tuning-1.tsv", &key, &error));
  assert_int_equal(tuning.damaged, 0);
  assert_int_equal(tuning.count, 2);

  const TunedStep *decode = &tuning.steps[0], *prompt = &tuning.steps[1];
  assert_true(decode->decodes && decode->max_rows == 1 && decode->tokens == 256 && decode->compiler == 13000);
  assert_true(!prompt->decodes && prompt->min_rows == 1024);
  const LaunchShape *up = &decode->shapes[TUNED_UP];
  assert_string_equal(launch_kernel_name(up->kernel), "skinny");
  assert_true(up->rows == 4 && up->columns == 24 && up->threads == 192 && up->chunks == 2);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_format_1_is_read)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
