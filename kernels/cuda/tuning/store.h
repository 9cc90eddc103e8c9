// What the tuning file and the cache of compiled kernels share: their folder and checksums.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

// A new string: `name` in $MINF_CACHE, else in $XDG_CACHE_HOME/mini-infer, else in ~/.cache/mini-infer.
char *store_path(const char *name, Error *error);

// 64-bit FNV-1a, which finds accidents and not forgeries. Start from DIGEST_START.
#define DIGEST_START 0xCBF29CE484222325ULL
uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t count);
uint64_t digest_text(uint64_t digest, const char *text);  // with its NUL
