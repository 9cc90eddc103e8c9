// Compiling the embedded source with NVRTC, and the cache of what that gives. Neither needs a GPU.
#include <glob.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/pool.h"
#include "kernels/cuda/tuning/nvrtc/kernel_cache.h"
#include "tests/tune/support.h"

static const char *program;
static int version;

static KernelRequest request_for(const char *architecture, int depth) {
  KernelRequest request;
  snprintf(request.options, sizeof request.options,
           "--gpu-architecture=%s -DFIXED_TYPE=half -DFIXED_WEIGHT=Int8 -DFIXED_SHAPE=4,8,3,1 "
           "-DFIXED_FORM=200,%d,Epilogue(0),NormKind(0),0,0,0",
           architecture, depth);
  return request;
}

// Through a cache of its own, as a new run of the program would.
static CacheTally fetch(Cubin *out, KernelRequest request) {
  Error error;
  KernelCache *cache = kernel_cache_open(&error);
  Cubin cubin;
  if (!kernel_cache_get(cache, &cubin, &request, version, &error)) fail_msg("%s", error.message);
  assert_memory_equal(cubin.bytes, "\177ELF", 4);
  assert_non_null(memmem(cubin.bytes, cubin.size, SPECIALISED_KERNEL, sizeof SPECIALISED_KERNEL));
  const CacheTally tally = kernel_cache_tally(cache);
  kernel_cache_close(cache);
  out ? (void)(*out = cubin) : free(cubin.bytes);
  return tally;
}

static CacheSize survey(bool clears) {
  Error error;
  CacheSize size;
  KernelCache *cache = kernel_cache_open(&error);
  assert_true(kernel_cache_survey(cache, &size, clears, &error));
  kernel_cache_close(cache);
  return size;
}

static Path only_file(const char *folder) {
  glob_t found;
  assert_int_equal(glob(path_in(folder, "kernels/*").text, 0, NULL, &found), 0);
  assert_int_equal(found.gl_pathc, 1);
  const Path path = path_in("", found.gl_pathv[0]);
  globfree(&found);
  return path;
}

static void test_the_embedded_source_is_the_built_in_kernels(void **state) {
  (void)state;
  bool has_kernel = false;
  for (const KernelSource *source = kernel_sources; source->name; source++) {
    if (!*source->text) continue;
    size_t size = 0;
    char *text = get_file(source->name, &size);
    assert_string_equal(text, source->text);
    free(text);
    has_kernel |= strcmp(source->name, "kernels/cuda/gemm/skinny.cuh") == 0;
  }
  assert_true(has_kernel);
}

static void test_a_second_run_hits_and_other_requests_miss(void **state) {
  (void)state;
  Cubin first, second;
  CacheTally tally = fetch(&first, request_for("sm_90a", 192));
  assert_true(tally.compiled == 1 && tally.hits == 0 && tally.damaged == 0 && tally.compile_seconds > 0);
  tally = fetch(&second, request_for("sm_90a", 192));
  assert_true(tally.compiled == 0 && tally.hits == 1 && tally.compile_seconds == 0);
  assert_int_equal(first.size, second.size);
  assert_memory_equal(first.bytes, second.bytes, first.size);
  free(first.bytes);
  free(second.bytes);
  assert_int_equal(fetch(NULL, request_for("sm_80", 192)).compiled, 1);
  assert_int_equal(fetch(NULL, request_for("sm_90a", 128)).compiled, 1);
  assert_int_equal(survey(false).files, 3);
}

static void test_damage_is_rebuilt(void **state) {
  fetch(NULL, request_for("sm_90a", 192));
  const Path path = only_file(*state);
  size_t size = 0;
  char *good = get_file(path.text, &size);
  const size_t flips[] = {3, size / 2, size, size}, lengths[] = {size, size, size - 1, 0};
  for (size_t i = 0; i < COUNT_OF(flips); i++) {
    good[flips[i]] ^= 1;
    put_file(path.text, good, lengths[i]);
    good[flips[i]] ^= 1;
    const CacheTally tally = fetch(NULL, request_for("sm_90a", 192));
    assert_true(tally.damaged == 1 && tally.compiled == 1 && tally.hits == 0);
    assert_int_equal(fetch(NULL, request_for("sm_90a", 192)).hits, 1);
  }
  // Another kernel's file is sound, but not under this name.
  survey(true);
  fetch(NULL, request_for("sm_80", 192));
  put_file(only_file(*state).text, good, size);
  assert_int_equal(fetch(NULL, request_for("sm_80", 192)).damaged, 1);
  free(good);
}

static void test_clearing_spares_other_files(void **state) {
  assert_int_equal(survey(true).files, 0);
  fetch(NULL, request_for("sm_90a", 192));
  put_file(path_in(*state, "kernels/notes.kernel").text, "mine", 4);
  put_file(path_in(*state, "kernels/0123456789abcdef.kernel.1-0.draft").text, "torn", 4);
  assert_int_equal(survey(true).files, 2);
  assert_contains(only_file(*state).text, "notes.kernel");
}

static void test_a_cache_that_cannot_be_written_still_compiles(void **state) {
  put_file(path_in(*state, "kernels").text, "", 0);
  assert_int_equal(fetch(NULL, request_for("sm_90a", 192)).unsaved, 1);
}

static void test_failures_say_why_and_leave_nothing(void **state) {
  (void)state;
  Error error;
  Cubin cubin;
  KernelCache *cache = kernel_cache_open(&error);
  KernelRequest request = request_for("sm_1", 192);
  assert_false(kernel_cache_get(cache, &cubin, &request, version, &error));
  assert_contains(error.message, "NVRTC failed: ");
  request = request_for("sm_90a", 192);
  assert_false(kernel_cache_get(cache, &cubin, &request, 11080, &error));
  assert_contains(error.message, "from NVRTC 11.8");
  kernel_cache_close(cache);
  assert_int_equal(survey(false).files, 0);
}

static void fetch_on_a_thread(void *context, int task, int worker) {
  (void)task, (void)worker;
  const KernelRequest request = request_for("sm_90a", 192);
  Cubin cubin;
  Error error;
  kernel_cache_get(context, &cubin, &request, version, &error);
  free(cubin.bytes);
}

static void test_threads_share_a_cache(void **state) {
  Error error;
  Pool *pool = pool_open(4, &error);
  KernelCache *cache = kernel_cache_open(&error);
  pool_run(pool, 8, fetch_on_a_thread, cache);
  const CacheTally tally = kernel_cache_tally(cache);
  assert_true(tally.hits + tally.compiled == 8 && tally.damaged == 0 && tally.unsaved == 0);
  only_file(*state);
  kernel_cache_close(cache);
  pool_close(pool);
}

// In a process of its own, since NVRTC is looked for once.
static int run_without_nvrtc(const char *cached_version, const char *expected) {
  Error error;
  Cubin cubin;
  KernelCache *cache = kernel_cache_open(&error);
  const KernelRequest cached = request_for("sm_90a", 192), other = request_for("sm_80", 192);
  version = (int)strtol(cached_version, NULL, 10);
  const bool hit = kernel_cache_get(cache, &cubin, &cached, version, &error);
  free(cubin.bytes);
  const bool missed =
      !kernel_cache_get(cache, &cubin, &other, version, &error) && strstr(error.message, expected);
  kernel_cache_close(cache);
  return !(hit && missed);
}

static void test_without_nvrtc_only_the_cache_answers(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"off", "is off"}, {"/none.so", "cannot load /none.so"}, {"libm.so.6", "has no nvrtc"}};
  fetch(NULL, request_for("sm_90a", 192));
  char digits[16];
  snprintf(digits, sizeof digits, "%d", version);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const pid_t child = fork();
    if (child == 0) {
      setenv("MINF_NVRTC", cases[i][0], 1);
      _exit(execl(program, program, digits, cases[i][1], NULL));
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
  }
}

int main(int count, char **words) {
  if (count == 3) return run_without_nvrtc(words[1], words[2]);
  program = words[0];
  Error error;
  version = compiler_version(&error);
  if (!version) return printf("SKIPPED: %s\n", error.message), 77;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_the_embedded_source_is_the_built_in_kernels),
      TEST_IN_FOLDER(test_a_second_run_hits_and_other_requests_miss),
      TEST_IN_FOLDER(test_damage_is_rebuilt),
      TEST_IN_FOLDER(test_clearing_spares_other_files),
      TEST_IN_FOLDER(test_a_cache_that_cannot_be_written_still_compiles),
      TEST_IN_FOLDER(test_failures_say_why_and_leave_nothing),
      TEST_IN_FOLDER(test_threads_share_a_cache),
      TEST_IN_FOLDER(test_without_nvrtc_only_the_cache_answers),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
