#include "kernels/cuda/tuning/nvrtc/kernel_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "kernels/cuda/tuning/store.h"

#define SUFFIX ".kernel"

enum { MAX_FILE_BYTES = 16 << 20, DIGEST_DIGITS = 16 };

struct KernelCache {
  char *folder;
  uint64_t sources;
  pthread_mutex_t lock;
  CacheTally tally;
};

// A file is this line, and then the cubin.
typedef struct {
  char text[sizeof(KernelRequest) + 128];
} Head;

static Head head_of(const KernelCache *cache, const KernelRequest *request, int compiler,
                    const Cubin *cubin) {
  Head head;
  snprintf(head.text, sizeof head.text,
           "mini-infer kernel, format 1\t%016" PRIx64 "\t%d\t%s\t%016" PRIx64 "\n", cache->sources, compiler,
           request->options, digest_bytes(DIGEST_START, cubin->bytes, cubin->size));
  return head;
}

KernelCache *kernel_cache_open(Error *error) {
  char *folder = store_path("kernels", error);
  KernelCache *cache = folder ? allocate(1, sizeof *cache, error) : NULL;
  if (cache) {
    *cache = (KernelCache){.folder = folder, .sources = kernel_sources_digest()};
    pthread_mutex_init(&cache->lock, NULL);
  } else {
    free(folder);
  }
  return cache;
}

void kernel_cache_close(KernelCache *cache) {
  if (!cache) return;
  pthread_mutex_destroy(&cache->lock);
  free(cache->folder);
  free(cache);
}

const char *kernel_cache_folder(const KernelCache *cache) { return cache->folder; }

// Returns the totals.
static CacheTally add_tally(KernelCache *cache, CacheTally more) {
  pthread_mutex_lock(&cache->lock);
  const CacheTally old = cache->tally;
  const CacheTally sum = {old.hits + more.hits, old.compiled + more.compiled, old.damaged + more.damaged,
                          old.unsaved + more.unsaved, old.compile_seconds + more.compile_seconds};
  cache->tally = sum;
  pthread_mutex_unlock(&cache->lock);
  return sum;
}

CacheTally kernel_cache_tally(KernelCache *cache) { return add_tally(cache, (CacheTally){0}); }

static bool read_kernel(const KernelCache *cache, Cubin *out, const char *path, const KernelRequest *request,
                        int compiler) {
  Error ignored;
  size_t size = 0;
  char *file = file_read(path, MAX_FILE_BYTES, &size, &ignored);
  const size_t head = strlen(head_of(cache, request, compiler, &(Cubin){0}).text);
  if (file && size > head &&
      memcmp(file, head_of(cache, request, compiler, &(Cubin){file + head, size - head}).text, head) == 0) {
    *out = (Cubin){memmove(file, file + head, size - head), size - head};
    return true;
  }
  free(file);
  return false;
}

static bool compile_kernel(KernelCache *cache, Cubin *out, const char *path, const KernelRequest *request,
                           int compiler, Error *error) {
  const int present = compiler_version(error);
  if (!present) return false;
  if (present != compiler) {
    return FAIL(error, ERROR_DEVICE, "a kernel from NVRTC %d.%d is not in the cache, and this is NVRTC %d.%d",
                compiler / 1000, compiler % 1000 / 10, present / 1000, present % 1000 / 10);
  }
  const double start = seconds_now();
  if (!compiler_run(out, request, error)) return false;
  const double seconds = seconds_now() - start;
  Error ignored;
  const bool saved =
      file_replace(path, head_of(cache, request, compiler, out).text, out->bytes, out->size, &ignored);
  add_tally(cache, (CacheTally){.compiled = 1, .unsaved = !saved, .compile_seconds = seconds});
  return true;
}

bool kernel_cache_get(KernelCache *cache, Cubin *out, const KernelRequest *request, int compiler,
                      Error *error) {
  *out = (Cubin){0};
  const uint64_t name = digest_text(DIGEST_START, head_of(cache, request, compiler, out).text);
  char *path = format_text(error, "%s/%016" PRIx64 SUFFIX, cache->folder, name);
  if (!path) return false;
  const bool present = path_exists(path), hit = present && read_kernel(cache, out, path, request, compiler);
  add_tally(cache, (CacheTally){.hits = hit, .damaged = present && !hit});
  const bool found = hit || compile_kernel(cache, out, path, request, compiler, error);
  free(path);
  return found;
}

// Drafts that a crash left behind count too.
static bool is_kernel_name(const char *name) {
  return strspn(name, "0123456789abcdef") == DIGEST_DIGITS &&
         strncmp(name + DIGEST_DIGITS, SUFFIX, strlen(SUFFIX)) == 0 &&
         (strlen(name) == DIGEST_DIGITS + strlen(SUFFIX) || path_has_suffix(name, ".draft"));
}

bool kernel_cache_survey(const KernelCache *cache, CacheSize *out, bool clears, Error *error) {
  *out = (CacheSize){0};
  DIR *folder = opendir(cache->folder);
  if (!folder) return errno == ENOENT || FAIL(error, ERROR_FILE, "%s: cannot open: %m", cache->folder);
  bool done = true;
  for (const struct dirent *entry = readdir(folder); entry && done; entry = readdir(folder)) {
    struct stat status;
    if (!is_kernel_name(entry->d_name) ||
        fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
      continue;
    out->files++;
    out->bytes += (size_t)status.st_size;
    if (clears && unlinkat(dirfd(folder), entry->d_name, 0) != 0 && errno != ENOENT)
      done = FAIL(error, ERROR_FILE, "%s/%s: cannot delete: %m", cache->folder, entry->d_name);
  }
  closedir(folder);
  return done;
}
