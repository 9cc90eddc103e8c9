#include "kernels/cuda/tuning/store.h"

#include <stdlib.h>
#include <string.h>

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
