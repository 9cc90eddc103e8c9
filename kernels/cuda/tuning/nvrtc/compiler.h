// NVRTC, opened on first use, and the sources that it compiles. They are embedded at build time, so it needs
// no file but its own library, and no GPU.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

typedef struct {
  const char *name, *text;
} KernelSource;

// The first is the program, and the rest what it includes. A NULL name ends the list.
extern const KernelSource kernel_sources[];
uint64_t kernel_sources_digest(void);

#define SPECIALISED_KERNEL "specialised_kernel"

// Options between spaces: the architecture, and the definitions that specialised.cuh lists.
typedef struct {
  char options[512];
} KernelRequest;

typedef struct {
  char *bytes;  // for free()
  size_t size;
} Cubin;

// As 1000 * major + 10 * minor; or 0, with the reason. $MINF_NVRTC names the library, or is "off".
int compiler_version(Error *error);

// Any number of threads may call it.
bool compiler_run(Cubin *out, const KernelRequest *request, Error *error);
