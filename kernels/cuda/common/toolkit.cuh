// The CUDA toolkit's shared libraries, which are opened on first use.
#pragma once

// libNAME.so.VERSION for dlsym, from the loader's path or the toolkit that built this; or NULL. It stays
// loaded, since it may have registered kernels with the driver.
void *open_toolkit_library(const char *name, int version);
