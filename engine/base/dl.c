#include "engine/base/dl.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

void *dl_open(const char *name, const char *folder) {
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  char path[PATH_MAX];
  if (library || !folder || snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX) return library;
  return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

const char *dl_bind(void *library, const DlSymbol *symbols, size_t count) {
  for (size_t i = 0; i < count; i++) {
    void *function = dlsym(library, symbols[i].name);
    if (!function) return symbols[i].name;
    memcpy(symbols[i].pointer_address, (const void *)&function, sizeof function);
  }
  return NULL;
}
