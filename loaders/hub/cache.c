#include "loaders/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "loaders/hub/settings.h"

#define ELSEWHERE "set HF_HUB_CACHE to another folder"

enum { REF_MAX_BYTES = 64 };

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
static bool name_private_file(char out[PATH_MAX], const HubCache *cache, Error *error) {
  uint64_t random = 0;
  if (getentropy(&random, sizeof random) != 0) return cannot_write(cache->folder, error);
  return format_path(out, error, "%s/blobs/%016llx.incomplete", cache->folder, (unsigned long long)random);
}

bool cache_write_ref(const HubCache *cache, const char *revision, Error *error) {
  if (strcmp(revision, cache->commit) == 0) return true;
  Blob ref = {.lock = -1, .partial = -1};
  const bool ok = format_path(ref.path, error, "%s/refs/%s", cache->folder, revision) &&
                  make_parents(ref.path, error) && name_private_file(ref.partial_path, cache, error) &&
                  blob_begin(&ref, error) && blob_append(&ref, cache->commit, COMMIT_DIGITS, error) &&
                  blob_finish(&ref, error);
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
  *blob = (Blob){.lock = -1, .partial = -1, .resumable = true};
  snprintf(blob->etag, sizeof blob->etag, "%s", etag);
  char path[PATH_MAX];
  if (!format_path(blob->path, error, "%s/blobs/%s", cache->folder, etag) ||
      !format_path(blob->partial_path, error, "%s.incomplete", blob->path) ||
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
  // Some cluster file systems have no locks. There each download gets a file of its own.
  *locked = errno != EWOULDBLOCK && errno != EINTR;
  blob->resumable = !*locked;
  return !*locked || name_private_file(blob->partial_path, cache, error);
}

void blob_close(Blob *blob) {
  if (blob->partial >= 0) {
    if (blob->size == 0 || !blob->resumable) unlink(blob->partial_path);
    close(blob->partial);
  }
  if (blob->lock >= 0) close(blob->lock);
  blob->partial = blob->lock = -1;
}

bool blob_begin(Blob *blob, Error *error) {
  if (!make_parents(blob->partial_path, error)) return false;
  blob->partial = open(blob->partial_path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
  struct stat status;
  if (blob->partial < 0 || fstat(blob->partial, &status) != 0) return cannot_write(blob->partial_path, error);
  blob->size = (uint64_t)status.st_size;
  return true;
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

bool blob_finish(Blob *blob, Error *error) {
  if (fsync(blob->partial) == 0 && rename(blob->partial_path, blob->path) == 0) return true;
  blob->resumable = false;  // what the file holds is now unknown
  return cannot_write(blob->path, error);
}

bool blob_link(const Blob *blob, const HubCache *cache, const char *file, Error *error) {
  char path[PATH_MAX], target[PATH_MAX], fresh[PATH_MAX];
  if (!cache_path(path, cache, file, error) || !format_path(target, error, "../../blobs/%s", blob->etag) ||
      !make_parents(path, error))
    return false;
  if (symlink(target, path) == 0) return true;
  const int reason = errno;
  // Without locks, another download may link the file at any moment, and read it the next. So whatever is
  // there is never removed: it stays if it leads to a file, and is otherwise replaced in one step.
  if (path_exists(path)) return true;
  if (reason == EEXIST) {
    if (!name_private_file(fresh, cache, error)) return false;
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
