// libcurl, opened when a download needs it: loading it and the thirty libraries beneath it would add 6 ms to
// every start, and a machine that downloads nothing need not have it.
#pragma once

#include <curl/curl.h>

#include "engine/base/error.h"

// clang-format off
#define LIBCURL_FUNCTIONS(X) \
  X(global_init) X(easy_init) X(easy_cleanup) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror) \
  X(url) X(url_cleanup) X(url_set) X(url_get) X(free)
// clang-format on

typedef struct {
#define DECLARE(name) __typeof__(curl_##name) *(name);
  LIBCURL_FUNCTIONS(DECLARE)
#undef DECLARE
} Libcurl;

// The library then stays loaded: the TLS libraries that it brings in cannot be unloaded safely.
bool libcurl_load(Libcurl *curl, Error *error);
