#include "loaders/hub/libcurl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static bool find_function(void *function_address, void *library, const char *name, Error *error) {
  void *symbol = dlsym(library, name);
  memcpy(function_address, &symbol, sizeof symbol);
  return symbol ||
         FAIL(error, ERROR_NETWORK, "downloading needs libcurl 7.62 or later, and this one lacks %s", name);
}

bool libcurl_load(Libcurl *curl, Error *error) {
  void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
  if (!library) library = dlopen("libcurl-gnutls.so.4", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return FAIL(error, ERROR_NETWORK,
                "downloading needs libcurl.so.4, which did not load; install curl, or give a model's folder");
  bool ok = true;
#define FIND(name) ok = ok && find_function(&curl->name, library, "curl_" #name, error);
  LIBCURL_FUNCTIONS(FIND)
#undef FIND
  if (!ok) return false;

  static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;  // libcurl has its own only since 7.84
  pthread_mutex_lock(&starting);
  const CURLcode code = curl->global_init(CURL_GLOBAL_DEFAULT);
  pthread_mutex_unlock(&starting);
  return code == CURLE_OK ||
         FAIL(error, ERROR_NETWORK, "libcurl did not start: %s", curl->easy_strerror(code));
}
