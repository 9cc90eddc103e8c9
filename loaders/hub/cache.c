#include "loaders/hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "loaders/hub/settings.h"

#define ELSEWHERE "set HF_HUB_CACHE to another folder"

enum { REF_MAX_BYTES = 64, COPY_BYTES = 1 << 16, ABANDONED_AFTER_S = 60 };

static bool cannot_write(const char *path, Error *error) {
  const bool full = errno == ENOSPC || errno == EDQUOT;
  return FAIL(error, ERROR_FILE, "cannot write %s: %s; %s" ELSEWHERE, path, strerror(errno),
              full ? "free some space, or " : "");
}

static bool make_parents(const char *path, Error *error) {
  return file_make_parents(path, error) || (error->kind != ERROR_MEMORY && cannot_write(path, error));
}

bool cache_locate(HubCache *cache, const char *repository, const char *revision, Error *error) {
  snprintf(cache->commit, sizeof cache->commit, "%s", name_is_hex(revision, COMMIT_DIGITS) ? revision : "");
  const int owner = (int)strcspn(repository, "/");
  const bool owned = repository[owner] == '/';
  char root[PATH_MAX], name[PATH_MAX];
  return settings_cache_folder(root, error) &&
         format_path(name, error, "models--%.*s%s%s", owner, repository, owned ? "--" : "",
                     repository + owner + owned) &&
         format_path(cache->folder, error, "%s/%s", root, name) &&
         format_path(cache->locks, error, "%s/.locks/%s", root, name);
}

bool cache_read_ref(HubCache *cache, const char *revision, Error *error) {
  if (cache->commit[0]) return true;
  char path[PATH_MAX];
  if (!format_path(path, error, "%s/refs/%s", cache->folder, revision)) return false;
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > REF_MAX_BYTES) return true;
  size_t size = 0;
  char *text = file_read(path, REF_MAX_BYTES, &size, error);
  if (!text) return false;
  text[strcspn(text, "\r\n")] = '\0';
  if (name_is_hex(text, COMMIT_DIGITS)) memcpy(cache->commit, text, sizeof cache->commit);
  free(text);
  return true;
}

// A name that nobody else is using. It lies among the blobs even for a ref or a link, since clients read all
// that is under refs/ and snapshots/.
static bool name_private_file(char out[PATH_MAX], const HubCache *cache, const char *stem, Error *error) {
  uint64_t random = 0;
  if (getentropy(&random, sizeof random) != 0) return cannot_write(cache->folder, error);
  return format_path(out, error, "%s/blobs/%s.%016llx.incomplete", cache->folder, stem,
                     (unsigned long long)random);
}

static bool create_partial(Blob *blob, const HubCache *cache, Error *error) {
  if (!name_private_file(blob->partial_path, cache, blob->etag, error) ||
      !make_parents(blob->partial_path, error))
    return false;
  blob->size = 0;
  blob->partial = open(blob->partial_path, O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666);
  return blob->partial >= 0 || cannot_write(blob->partial_path, error);
}

static bool rename_partial(Blob *blob, Error *error) {
  blob->resumable = false;  // after a failure, what the file holds is unknown
  return (fsync(blob->partial) == 0 && rename(blob->partial_path, blob->path) == 0) ||
         cannot_write(blob->path, error);
}

bool cache_write_ref(const HubCache *cache, const char *revision, Error *error) {
  if (strcmp(revision, cache->commit) == 0) return true;
  Blob ref = {.etag = "ref", .lock = -1, .partial = -1};
  const bool ok = format_path(ref.path, error, "%s/refs/%s", cache->folder, revision) &&
                  make_parents(ref.path, error) && create_partial(&ref, cache, error) &&
                  blob_append(&ref, cache->commit, COMMIT_DIGITS, error) && rename_partial(&ref, error);
  blob_close(&ref);
  return ok;
}

bool cache_path(char out[PATH_MAX], const HubCache *cache, const char *file, Error *error) {
  return format_path(out, error, "%s/snapshots/%s%s%s", cache->folder, cache->commit, file ? "/" : "",
                     file ? file : "");
}

bool cache_has(const HubCache *cache, const char *file) {
  char path[PATH_MAX];
  Error too_long;
  return cache->commit[0] && cache_path(path, cache, file, &too_long) && path_exists(path);
}

bool blob_try_lock(Blob *blob, bool *locked, const HubCache *cache, const char *etag, Error *error) {
  *blob = (Blob){.lock = -1, .partial = -1};
  snprintf(blob->etag, sizeof blob->etag, "%s", etag);
  char path[PATH_MAX];
  if (!format_path(blob->path, error, "%s/blobs/%s", cache->folder, etag) ||
      !format_path(path, error, "%s/%s.lock", cache->locks, etag) || !make_parents(path, error))
    return false;
  blob->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  // Another user's lock file, in a cache that a group shares.
  if (blob->lock < 0 && errno == EACCES && path_exists(path)) blob->lock = open(path, O_RDONLY | O_CLOEXEC);
  if (blob->lock < 0) return cannot_write(path, error);
  if (flock(blob->lock, LOCK_EX | LOCK_NB) == 0) {
    // Some clients delete the file as they release it, and a lock on a deleted file keeps nobody out.
    struct stat status;
    *locked = fstat(blob->lock, &status) != 0 || status.st_nlink > 0;
    return true;
  }
  *locked = errno != EWOULDBLOCK && errno != EINTR;  // otherwise the file system has no locks
  return true;
}

void blob_close(Blob *blob) {
  if (blob->partial >= 0) {
    char stopped[PATH_MAX];
    Error too_long;
    const bool kept = close(blob->partial) == 0 && blob->size > 0 && blob->resumable &&
                      format_path(stopped, &too_long, "%s.incomplete", blob->path) &&
                      rename(blob->partial_path, stopped) == 0;
    if (!kept) unlink(blob->partial_path);
  }
  if (blob->lock >= 0) close(blob->lock);
  blob->partial = blob->lock = -1;
}

// Walks over the partial files of one blob. Start from {0}, and go on to the end.
typedef struct {
  DIR *folder;
  char path[PATH_MAX];
  struct stat status;
  bool is_stopped;  // rather than running, or killed
} Partials;

static bool next_partial(Partials *walk, const Blob *blob, const HubCache *cache) {
  Error too_long;
  if (!walk->folder && format_path(walk->path, &too_long, "%s/blobs", cache->folder))
    walk->folder = opendir(walk->path);
  if (!walk->folder) return false;
  const size_t stem = strlen(blob->etag);
  for (const struct dirent *entry = readdir(walk->folder); entry; entry = readdir(walk->folder)) {
    if (strncmp(entry->d_name, blob->etag, stem) != 0) continue;
    walk->is_stopped = strcmp(entry->d_name + stem, ".incomplete") == 0;
    if ((walk->is_stopped || fnmatch(".????????????????.incomplete", entry->d_name + stem, 0) == 0) &&
        format_path(walk->path, &too_long, "%s/blobs/%s", cache->folder, entry->d_name) &&
        lstat(walk->path, &walk->status) == 0 && S_ISREG(walk->status.st_mode))
      return true;
  }
  closedir(walk->folder);
  return false;
}

static Partials longest_partial(const Blob *blob, const HubCache *cache) {
  Partials longest = {0};
  for (Partials walk = {0}; next_partial(&walk, blob, cache);)
    if (walk.status.st_size > longest.status.st_size) longest = walk;
  return longest;
}

uint64_t blob_others_size(const Blob *blob, const HubCache *cache) {
  return (uint64_t)longest_partial(blob, cache).status.st_size;
}

// The other file may be growing, or vanish. Any start of it will do.
static bool copy_start(Blob *blob, const char *path, uint64_t bytes, Error *error) {
  const int other = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
  if (other < 0) return true;
  char chunk[COPY_BYTES];
  bool ok = blob_check_room(blob, bytes, error);
  while (ok && blob->size < bytes) {
    const ssize_t count =
        read(other, chunk, bytes - blob->size < sizeof chunk ? bytes - blob->size : sizeof chunk);
    if (count <= 0) break;
    ok = blob_append(blob, chunk, (size_t)count, error);
  }
  close(other);
  return ok;
}

bool blob_begin(Blob *blob, const HubCache *cache, uint64_t max_bytes, Error *error) {
  const Partials longest = longest_partial(blob, cache);
  const uint64_t bytes = (uint64_t)longest.status.st_size;
  if (!create_partial(blob, cache, error) ||
      (bytes > 0 && bytes <= max_bytes && !copy_start(blob, longest.path, bytes, error)))
    return false;
  blob->resumable = true;
  for (Partials walk = {0}; next_partial(&walk, blob, cache);) {
    const bool is_abandoned = walk.is_stopped || time(NULL) - walk.status.st_mtime > ABANDONED_AFTER_S;
    if (is_abandoned && strcmp(walk.path, blob->partial_path) != 0) unlink(walk.path);
  }
  return true;
}

bool blob_read(const Blob *blob, void *bytes, size_t count, uint64_t offset, Error *error) {
  errno = EIO;
  return pread(blob->partial, bytes, count, (off_t)offset) == (ssize_t)count ||
         FAIL(error, ERROR_FILE, "cannot read %s: %m", blob->partial_path);
}

bool blob_check_room(const Blob *blob, uint64_t bytes, Error *error) {
  struct statvfs disk;
  if (fstatvfs(blob->partial, &disk) != 0 || disk.f_blocks == 0) return true;  // it does not say
  const double room = (double)disk.f_bfree * (double)disk.f_frsize;
  return (double)bytes <= room ||
         FAIL(error, ERROR_FILE,
              "%.1f MB are needed for %s and %.1f MB are free; free some space, or " ELSEWHERE,
              (double)bytes / 1e6, blob->path, room / 1e6);
}

bool blob_append(Blob *blob, const char *bytes, size_t count, Error *error) {
  if (!file_write_all(blob->partial, bytes, count)) return cannot_write(blob->partial_path, error);
  blob->size += count;
  return true;
}

bool blob_discard(Blob *blob, Error *error) {
  blob->size = 0;
  return ftruncate(blob->partial, 0) == 0 || cannot_write(blob->partial_path, error);
}

bool blob_finish(Blob *blob, const HubCache *cache, Error *error) {
  if (!rename_partial(blob, error)) return false;
  for (Partials walk = {0}; next_partial(&walk, blob, cache);) unlink(walk.path);
  return true;
}

bool blob_link(const Blob *blob, const HubCache *cache, const char *file, Error *error) {
  char path[PATH_MAX], target[PATH_MAX], fresh[PATH_MAX];
  if (!cache_path(path, cache, file, error) ||
      !format_path(target, error, "%s../../blobs/%s", strchr(file, '/') ? "../" : "", blob->etag) ||
      !make_parents(path, error))
    return false;
  errno = ENOTSUP;
  if (settings_use_links() && symlink(target, path) == 0) return true;
  const int reason = errno;
  // Without locks, another download may link the file at any moment, and read it the next. So whatever is
  // there is never removed: it stays if it leads to a file, and is otherwise replaced in one step.
  if (path_exists(path)) return true;
  if (reason == EEXIST) {
    if (!name_private_file(fresh, cache, "link", error)) return false;
    if (symlink(target, fresh) == 0 && rename(fresh, path) == 0) return true;
    cannot_write(path, error);
    unlink(fresh);
    return false;
  }
  // On a file system without links, such as exFAT, the snapshot holds the file itself. Another download may
  // have just moved the blob there.
  errno = reason;
  const bool no_links = reason == EPERM || reason == ENOTSUP || reason == ENOSYS;
  if (no_links && rename(blob->path, path) == 0) return true;
  cannot_write(path, error);
  return path_exists(path);
}
