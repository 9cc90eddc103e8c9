// NVRTC opens its builtins by their bare name, which must work when its folder is off the loader's path.
#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "kernels/cuda/tuning/nvrtc/compiler.h"

static void the_builtins_load_from_nvrtcs_folder(void **state) {
  (void)state;
  assert_null(dlopen("libnvrtc-builtins.so.99.1", RTLD_NOW));
  assert_int_equal(setenv("MINF_NVRTC", FAKE_NVRTC, 1), 0);
  assert_int_equal(compiler_version(&(Error){0}), 99010);
  assert_non_null(dlopen("libnvrtc-builtins.so.99.1", RTLD_NOW));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_builtins_load_from_nvrtcs_folder)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
