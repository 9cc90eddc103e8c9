// The op cases on the CUDA kernels in the host emulator, as an sm_89 card and as one without Tensor Cores.
// Arguments: filter=WORDS verbose=1 capability=89|75 streams=always
#include <stdlib.h>

#include "engine/base/memory.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/ops/arguments.h"

int main(int argc, char **argv) {
  (void)argc;
  static const char *const capabilities[] = {"89", "75"};
  Error error;
  Pool *pool = pool_open(1, &error);
  OpTarget targets[COUNT_OF(capabilities)];
  int count = 0;
  bool opened = pool != NULL;
  for (size_t i = 0; opened && i < COUNT_OF(capabilities); i++) {
    if (!op_selected(argv, "capability", capabilities[i])) continue;
    const CudaConfig config = {.max_capability = (int)strtol(capabilities[i], NULL, 10),
                               .always_streams = op_argument(argv, "streams", NULL) != NULL};
    targets[count] =
        (OpTarget){.label = capabilities[i], .backend = cuda_backend_open(&config, pool, &error)};
    opened = targets[count].backend != NULL;
    count += opened;
  }
  if (!opened) printf("%s\n", error.message);
  const int status = opened ? op_main(argv, "small", targets, count, pool) : 1;
  for (int i = 0; i < count; i++) targets[i].backend->close(targets[i].backend);
  pool_close(pool);
  return status;
}
