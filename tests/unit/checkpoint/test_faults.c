// Fails the Nth allocation, and the Nth call that opens, reads or maps a file, for every N, while a sharded
// model opens and loads. The linker sends those calls here. Leaks of memory are for the sanitizers to find.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "models/model.h"
#include "tests/unit/checkpoint/support.h"

static int calls_until_failure = -1, live_mappings;

static bool fails(void) {
  if (calls_until_failure < 0 || calls_until_failure-- > 0) return false;
  errno = EIO;
  return true;
}

static bool refuses(Error *error) { return fails() && !FAIL(error, ERROR_MEMORY, "out of memory"); }

#define WRAP(type, name, parameters) \
  type __real_##name parameters;     \
  type __wrap_##name parameters;     \
  type __wrap_##name parameters

WRAP(void *, allocate, (size_t count, size_t bytes, Error *error)) {
  return refuses(error) ? NULL : __real_allocate(count, bytes, error);
}

WRAP(void *, allocate_aligned, (size_t count, size_t bytes, Error *error)) {
  return refuses(error) ? NULL : __real_allocate_aligned(count, bytes, error);
}

WRAP(bool, grow_array, (void *items, size_t *capacity, size_t needed, size_t bytes, Error *error)) {
  return !refuses(error) && __real_grow_array(items, capacity, needed, bytes, error);
}

WRAP(char *, format_text, (Error * error, const char *format, ...)) {
  if (refuses(error)) return NULL;
  char *text = NULL;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  return length < 0 ? NULL : text;
}

WRAP(int, open, (const char *path, int flags)) { return fails() ? -1 : __real_open(path, flags); }

// Reads are also short, as they may be on a network file system.
WRAP(ssize_t, read, (int file, void *out, size_t size)) {
  return fails() ? -1 : __real_read(file, out, size < 300 ? size : 300);
}

WRAP(void *, mmap, (void *at, size_t size, int protection, int flags, int file, off_t offset)) {
  if (fails()) return MAP_FAILED;
  live_mappings++;
  return __real_mmap(at, size, protection, flags, file, offset);
}

WRAP(int, munmap, (void *at, size_t size)) {
  live_mappings--;
  return __real_munmap(at, size);
}

static void copy_from_base(const char *folder, const char *name, const char *new_name) {
  Error error;
  size_t size = 0;
  char *bytes = file_read(path_in(BASE_MODEL, name).text, SIZE_MAX, &size, &error);
  assert_non_null(bytes);
  write_file(folder, new_name, bytes, size);
  free(bytes);
}

// The second shard holds a head of zeros, which has to be compared with the embedding.
static void write_sharded_model(const char *folder) {
  static const char index[] =
      "{\"weight_map\": {\"transformer.wte.weight\": \"a\", \"lm_head.weight\": \"b\"}}";
  static const char header[] =
      "{\"lm_head.weight\":{\"dtype\":\"F16\",\"shape\":[37,8],\"data_offsets\":[0,592]}}";
  char shard[8 + sizeof header - 1 + 592] = {sizeof header - 1};
  memcpy(shard + 8, header, sizeof header);
  write_file(folder, "b", shard, sizeof shard);
  write_file(folder, "model.safetensors.index.json", index, strlen(index));
  copy_from_base(folder, "model.safetensors", "a");
  copy_from_base(folder, "config.json", "config.json");
  copy_from_base(folder, "generation_config.json", "generation_config.json");
}

static int next_descriptor(void) {
  const int descriptor = dup(STDERR_FILENO);
  close(descriptor);
  return descriptor;
}

static void fail_every_call(const char *source) {
  const ModelLoadOptions options = {.int8 = true, .threads = 1};
  const int descriptor = next_descriptor();
  bool injected = true;
  int n = 0;
  for (; injected; n++) {
    Recorder recorder = recorder_open();
    Plan plan = {0};
    Error error = {0};
    calls_until_failure = n;
    Model *model = model_open(source, NULL, &error);
    const bool loaded = model && model_load(&plan, model, &recorder.backend, &options, &error);
    injected = calls_until_failure < 0;
    calls_until_failure = -1;
    assert_int_equal(loaded, !injected);
    if (injected)
      expect_error(&error, error.kind, error.kind == ERROR_MEMORY ? "out of memory" : "Input/output error");
    if (loaded) plan_free(&plan);
    model_close(model);
    recorder_close(&recorder);
    assert_int_equal(live_mappings, 0);
    assert_int_equal(next_descriptor(), descriptor);
  }
  assert_true(n > 50);
}

static void survives_every_failure(void **state) {
  fail_every_call(BASE_MODEL);
  write_sharded_model(*state);
  fail_every_call(path_in(*state, "b").text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(survives_every_failure, make_folder, remove_folder)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
