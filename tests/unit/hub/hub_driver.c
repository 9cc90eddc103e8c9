// Calls hub_fetch for the tests in tests/hub, with faults that only a program's own side can inject.
//
//   hub_driver NAME [revision=R] [offline] [tokenizer] [weights] [cancel-at=BYTES] [disk=BYTES] [fail=N]
//              [no-locks] [local-locks] [no-links] [no-libcurl]
//
// Prints "progress FILE DONE TOTAL", "notice TEXT" and "unlink SNAPSHOT_FILE" lines, and last "folder PATH"
// or "error KIND MESSAGE".
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loaders/hub/hub.h"

static struct {
  long cancel_at;    // bytes of one file
  long disk;         // bytes that can still be written
  long fail;         // counts down to the allocation, read or write that fails
  bool local_locks;  // every lock is granted, as to each node of a cluster
  bool no_locks, no_links, no_libcurl;
} faults;

static bool strikes(int code) {
  if (faults.fail < 0 || faults.fail-- > 0) return false;
  puts("injected");
  errno = code;
  return true;
}

static int refuse(int code) {
  errno = code;
  return -1;
}

// The linker sends the library's calls of `name` to the function that follows.
#define WRAP(type, name, parameters) \
  type __real_##name parameters;     \
  type __wrap_##name parameters;     \
  type __wrap_##name parameters

// NOLINTBEGIN(bugprone-macro-parentheses)
WRAP(void *, calloc, (size_t count, size_t size)) {
  return strikes(ENOMEM) ? NULL : __real_calloc(count, size);
}
WRAP(ssize_t, read, (int file, void *bytes, size_t count)) {
  return strikes(EIO) ? -1 : __real_read(file, bytes, count);
}
WRAP(ssize_t, pread, (int file, void *bytes, size_t count, off_t offset)) {
  return strikes(EIO) ? -1 : __real_pread(file, bytes, count, offset);
}
WRAP(int, fsync, (int file)) { return strikes(EIO) ? -1 : __real_fsync(file); }
WRAP(int, flock, (int file, int operation)) {
  if (faults.local_locks) return 0;
  return faults.no_locks ? refuse(ENOSYS) : __real_flock(file, operation);
}
WRAP(int, symlink, (const char *target, const char *path)) {
  return faults.no_links ? refuse(EPERM) : __real_symlink(target, path);
}
WRAP(int, unlink, (const char *path)) {
  if (strstr(path, "/snapshots/")) printf("unlink %s\n", path);
  return __real_unlink(path);
}
WRAP(void *, dlopen, (const char *name, int flags)) {
  return faults.no_libcurl ? NULL : __real_dlopen(name, flags);
}
WRAP(ssize_t, write, (int file, const void *bytes, size_t count)) {
  if (faults.disk < 0) return __real_write(file, bytes, count);
  if (faults.disk == 0) return refuse(ENOSPC);
  if (count > (size_t)faults.disk) count = (size_t)faults.disk;
  faults.disk -= (long)count;
  return __real_write(file, bytes, count);
}
// NOLINTEND(bugprone-macro-parentheses)

static bool print_progress(void *context, const char *file, uint64_t done, uint64_t total) {
  (void)context;
  printf("progress %s %llu %llu\n", file, (unsigned long long)done, (unsigned long long)total);
  return faults.cancel_at < 0 || done < (uint64_t)faults.cancel_at;
}

static void print_notice(void *context, const char *message) {
  (void)context;
  printf("notice %s\n", message);
}

// What follows `prefix` in an argument, or NULL.
static const char *argument(char **arguments, const char *prefix) {
  for (; *arguments; arguments++)
    if (strncmp(*arguments, prefix, strlen(prefix)) == 0) return *arguments + strlen(prefix);
  return NULL;
}

static long number(char **arguments, const char *prefix) {
  const char *text = argument(arguments, prefix);
  return text ? strtol(text, NULL, 10) : -1;
}

int main(int count, char **arguments) {
  if (count < 2) return 2;
  setvbuf(stdout, NULL, _IOLBF, 0);
  char **options = arguments + 2;
  HubRequest request = {.name = arguments[1],
                        .revision = argument(options, "revision="),
                        .offline = argument(options, "offline"),
                        .progress = {.report = print_progress},
                        .notices = {.report = print_notice}};
  if (argument(options, "tokenizer")) request.files = HUB_TOKENIZER;
  if (argument(options, "weights")) request.files = HUB_WEIGHTS;
  faults.cancel_at = number(options, "cancel-at=");
  faults.disk = number(options, "disk=");
  faults.fail = number(options, "fail=");
  faults.no_locks = argument(options, "no-locks");
  faults.local_locks = argument(options, "local-locks");
  faults.no_links = argument(options, "no-links");
  faults.no_libcurl = argument(options, "no-libcurl");

  static const char *const kinds[ERROR_CANCELLED + 1] = {[ERROR_USAGE] = "usage",
                                                         [ERROR_FILE] = "file",
                                                         [ERROR_NETWORK] = "network",
                                                         [ERROR_MEMORY] = "memory",
                                                         [ERROR_CANCELLED] = "cancelled"};
  Error error = {0};
  char *folder = hub_fetch(&request, &error);
  if (!folder) {
    printf("error %s %s\n", kinds[error.kind] ? kinds[error.kind] : "other", error.message);
    return 1;
  }
  printf("folder %s\n", folder);
  free(folder);
  return 0;
}
