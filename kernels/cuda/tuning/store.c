#include "kernels/cuda/tuning/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"

char *store_path(const char *name, Error *error) {
  static const char *const places[][2] = {
      {"MINF_CACHE", ""}, {"XDG_CACHE_HOME", "/mini-infer"}, {"HOME", "/.cache/mini-infer"}};
  for (size_t i = 0; i < COUNT_OF(places); i++) {
    const char *root = getenv(places[i][0]);
    if (root && *root) return format_text(error, "%s%s/%s", root, places[i][1], name);
  }
  error_set(error, ERROR_FILE, "there is no folder for tuning; set MINF_CACHE or HOME");
  return NULL;
}

uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t count) {
  for (size_t i = 0; i < count; i++) digest = (digest ^ ((const unsigned char *)bytes)[i]) * 0x100000001B3ULL;
  return digest;
}

uint64_t digest_text(uint64_t digest, const char *text) {
  return digest_bytes(digest, text, strlen(text) + 1);
}

bool store_make_folders(const char *path, Error *error) {
  char *folder = path_parent(path, error);
  if (!folder) return false;
  const bool made =
      path_is_folder(folder) || (store_make_folders(folder, error) &&
                                 (mkdir(folder, 0777) == 0 || (errno == EEXIST && path_is_folder(folder)) ||
                                  FAIL(error, ERROR_FILE, "%s: cannot make the folder: %m", folder)));
  free(folder);
  return made;
}

static bool write_all(int file, const char *bytes, size_t count) {
  for (size_t done = 0; done < count;) {
    const ssize_t written = write(file, bytes + done, count - done);
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += (size_t)written;
  }
  return true;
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
    error_set(error, ERROR_FILE, "%s: cannot write: %m", path);
    free(*draft);
    if (!taken) return -1;
  }
}

bool store_write(const char *path, const char *head, const void *body, size_t body_bytes, Error *error) {
  char *draft = NULL;
  const int file = store_make_folders(path, error) ? open_draft(&draft, path, error) : -1;
  if (file < 0) return false;
  const bool written = write_all(file, head, strlen(head)) && write_all(file, body, body_bytes) &&
                       fsync(file) == 0 && rename(draft, path) == 0;
  if (!written) {
    error_set(error, ERROR_FILE, "%s: cannot write: %m", path);
    unlink(draft);
  }
  close(file);
  free(draft);
  return written;
}
