#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/memory.h"

char *path_join(const char *folder, const char *name, Error *error) {
  const bool separated = !folder[0] || path_has_suffix(folder, "/");
  return format_text(error, "%s%s%s", folder, separated ? "" : "/", name);
}

char *path_parent(const char *path, Error *error) {
  const char *slash = strrchr(path, '/');
  if (!slash) return format_text(error, ".");
  return format_text(error, "%.*s", max_int((int)(slash - path), 1), path);
}

bool path_exists(const char *path) { return access(path, F_OK) == 0; }

bool path_is_folder(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_exists_in(const char *folder, const char *name) {
  char path[PATH_MAX];
  return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && path_exists(path);
}

bool path_has_suffix(const char *path, const char *suffix) {
  const size_t length = strlen(path), suffix_length = strlen(suffix);
  return length >= suffix_length && strcmp(path + length - suffix_length, suffix) == 0;
}

static bool fail_with_errno(const char *path, const char *action, Error *error) {
  return FAIL(error, errno == ENOMEM ? ERROR_MEMORY : ERROR_FILE, "%s: cannot %s: %m", path, action);
}

// A descriptor, or -1. Without O_NONBLOCK, opening a named pipe would wait for a writer.
static int open_regular(const char *path, size_t *size, Error *error) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status;
  if (file < 0 || fstat(file, &status) != 0) {
    fail_with_errno(path, "open", error);
  } else if (!S_ISREG(status.st_mode)) {
    error_set(error, ERROR_FILE, "%s: expected a file, found %s", path,
              S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  } else {
    *size = (size_t)status.st_size;
    return file;
  }
  if (file >= 0) close(file);
  return -1;
}

static bool read_exactly(int file, const char *path, char *out, size_t size, Error *error) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = read(file, out + done, size - done);
    if (count == 0) return FAIL(error, ERROR_FILE, "%s: the file shrank while it was being read", path);
    if (count < 0 && errno != EINTR) return fail_with_errno(path, "read", error);
    if (count > 0) done += (size_t)count;
  }
  return true;
}

char *file_read(const char *path, size_t max_bytes, size_t *size, Error *error) {
  const int file = open_regular(path, size, error);
  if (file < 0) return NULL;
  char *text = NULL;
  if (*size > max_bytes) {
    error_set(error, ERROR_FILE, "%s: has %zu bytes, above the limit of %zu", path, *size, max_bytes);
  } else {
    text = allocate(*size + 1, 1, error);
  }
  if (text && !read_exactly(file, path, text, *size, error)) {
    free(text);
    text = NULL;
  }
  close(file);
  return text;
}

bool file_map(Mapping *out, const char *path, Error *error) {
  *out = (Mapping){0};
  size_t size = 0;
  const int file = open_regular(path, &size, error);
  if (file < 0) return false;
  const void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
  const bool mapped = bytes != MAP_FAILED || fail_with_errno(path, "map", error);
  if (mapped) *out = (Mapping){bytes, size};
  close(file);
  return mapped;
}

void file_unmap(Mapping *mapping) {
  if (mapping->bytes) munmap((void *)mapping->bytes, mapping->size);
  *mapping = (Mapping){0};
}

void file_release(const Mapping *mapping) {
  if (mapping->bytes) madvise((void *)mapping->bytes, mapping->size, MADV_DONTNEED);
}
