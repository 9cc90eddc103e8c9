#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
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

const char *path_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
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

bool file_write_all(int file, const void *bytes, size_t count) {
  for (size_t done = 0; done < count;) {
    const ssize_t written = write(file, (const char *)bytes + done, count - done);
    if (written < 0 && errno != EINTR && errno != EAGAIN) return false;
    // Whoever made a pipe may have left it non-blocking.
    if (written < 0 && errno == EAGAIN) poll(&(struct pollfd){.fd = file, .events = POLLOUT}, 1, -1);
    if (written > 0) done += (size_t)written;
  }
  return true;
}

bool file_make_parents(const char *path, Error *error) {
  char *folder = path_parent(path, error);
  if (!folder) return false;
  bool made = path_is_folder(folder);
  // The top of a path is its own parent.
  if (!made && (strcmp(folder, path) == 0 || file_make_parents(folder, error))) {
    made = mkdir(folder, 0777) == 0 || (errno == EEXIST && path_is_folder(folder)) ||
           fail_with_errno(folder, "make the folder", error);
  }
  free(folder);
  return made;
}

// The draft's name is this call's own: the process, a count, and O_EXCL against what a crash left behind.
static int open_draft(char **draft, const char *path, Error *error) {
  static atomic_uint drafts;
  for (;;) {
    *draft = format_text(error, "%s.%d-%u.draft", path, (int)getpid(), atomic_fetch_add(&drafts, 1));
    if (!*draft) return -1;
    const int file = open(*draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file >= 0) return file;
    const bool taken = errno == EEXIST;
    fail_with_errno(path, "write", error);
    free(*draft);
    if (!taken) return -1;
  }
}

bool file_replace(const char *path, const char *head, const void *body, size_t body_bytes, Error *error) {
  char *draft = NULL;
  const int file = file_make_parents(path, error) ? open_draft(&draft, path, error) : -1;
  if (file < 0) return false;
  const bool written = file_write_all(file, head, strlen(head)) && file_write_all(file, body, body_bytes) &&
                       fsync(file) == 0 && rename(draft, path) == 0;
  if (!written) {
    fail_with_errno(path, "write", error);
    unlink(draft);
  }
  close(file);
  free(draft);
  return written;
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
