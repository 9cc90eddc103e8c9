// cmocka, and a fresh $MINF_CACHE for each test.
#pragma once

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "kernels/cuda/tuning/tuning.h"

#define TEST_IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

#define assert_contains(text, part) \
  if (!strstr(text, part)) fail_msg("\"%s\" lacks \"%s\"", text, part)

// Each test's state is the folder's path.
static inline int make_folder(void **state) {
  static char folder[32];
  strncpy(folder, "/tmp/minf-tune-XXXXXX", sizeof folder);
  *state = mkdtemp(folder);
  return *state ? setenv("MINF_CACHE", folder, 1) : -1;
}

static inline int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

static inline int remove_folder(void **state) { return nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

typedef struct {
  char text[512];
} Path;

static inline Path path_in(const char *folder, const char *name) {
  Path path;
  assert_true(snprintf(path.text, sizeof path.text, "%s/%s", folder, name) < (int)sizeof path.text);
  return path;
}

static inline void put_file(const char *path, const void *bytes, size_t size) {
  FILE *file = fopen(path, "wb");
  assert_non_null(file);
  assert_int_equal(fwrite(bytes, 1, size, file), size);
  assert_int_equal(fclose(file), 0);
}

static inline char *get_file(const char *path, size_t *size) {
  Error error;
  char *bytes = file_read(path, 1 << 24, size, &error);
  if (!bytes) abort();
  return bytes;
}

static inline LaunchShape shape_from(const char *text) {
  LaunchShape shape;
  Error error;
  if (!launch_shape_parse(&shape, text, &error)) fail_msg("%s: %s", text, error.message);
  return shape;
}
