// Compiled kernels on disk, one file each, named for the sources, the options and the compiler's version.
// A hit does not load NVRTC.
#pragma once

#include "kernels/cuda/tuning/nvrtc/compiler.h"

typedef struct {
  int hits, compiled;
  int damaged;             // files that were there and could not be used
  int unsaved;             // compiled kernels that could not be written
  double compile_seconds;  // summed over threads
} CacheTally;

typedef struct KernelCache KernelCache;

// It touches no file yet.
KernelCache *kernel_cache_open(Error *error);
void kernel_cache_close(KernelCache *cache);
const char *kernel_cache_folder(const KernelCache *cache);
CacheTally kernel_cache_tally(KernelCache *cache);

// The kernel as NVRTC of version `compiler` makes it. Another version's code was never checked, so with
// another one at hand a miss is an error. Any number of threads and processes may call it.
bool kernel_cache_get(KernelCache *cache, Cubin *out, const KernelRequest *request, int compiler,
                      Error *error);

typedef struct {
  int files;
  size_t bytes;
} CacheSize;

// Counts the kernels on disk, and with `clears` deletes them. Other files in the folder are left alone.
bool kernel_cache_survey(const KernelCache *cache, CacheSize *out, bool clears, Error *error);
