// Shared libraries that are opened on first use, so that a run which needs none starts without them. They
// stay loaded: TLS and CUDA libraries cannot be unloaded safely.
#pragma once

#include <stddef.h>

// `name` from the loader's path, else from `folder` unless that is NULL. Returns NULL if neither loads.
void *dl_open(const char *name, const char *folder);

typedef struct {
  const char *name;
  void *pointer_address;  // of the function pointer to fill
} DlSymbol;

// Returns the name of the first symbol that the library lacks, or NULL once all are filled.
const char *dl_bind(void *library, const DlSymbol *symbols, size_t count);
