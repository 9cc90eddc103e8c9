// The op cases on a GPU: with each GEMM, and under the limits of older cards.
// Arguments: size=small|large filter=WORDS verbose=1 gemm=auto|tensor-core|tiled|cublas capability=0|89|75
// streams=always graphs=off overlap=off
#include <stdlib.h>

#include "engine/base/memory.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/ops/arguments.h"

enum { CAPABILITIES = 3, GEMMS = 4, TENSOR_CORE_CAPABILITY = 80 };

int main(int argc, char **argv) {
  (void)argc;
  static const char *const capabilities[CAPABILITIES] = {"0", "89", "75"};
  static const char *const gemms[GEMMS] = {"auto", "tensor-core", "tiled", "cublas"};
  Error error;
  if (cuda_device_count(&error) == 0) {
    printf("SKIPPED: %s\n", error.message);
    return 77;
  }
  Pool *pool = pool_open(0, &error);
  Backend *backends[CAPABILITIES] = {0};
  OpTarget targets[CAPABILITIES * GEMMS];
  char labels[CAPABILITIES * GEMMS][48];
  int count = 0;
  bool opened = pool != NULL;
  for (int i = 0; opened && i < CAPABILITIES; i++) {
    if (!op_selected(argv, "capability", capabilities[i])) continue;
    const CudaConfig config = {.max_capability = (int)strtol(capabilities[i], NULL, 10),
                               .always_streams = op_argument(argv, "streams", NULL) != NULL};
    backends[i] = cuda_backend_open(&config, pool, &error);
    opened = backends[i] != NULL;
    for (GemmChoice gemm = GEMM_AUTO; gemm <= GEMM_CUBLAS; gemm++) {
      // A limit leaves cuBLAS and the tiled kernel as they are, so they run under one only when asked to.
      const bool unaffected =
          i > 0 && (gemm >= GEMM_TILED ||
                    (gemm == GEMM_TENSOR_CORE && config.max_capability < TENSOR_CORE_CAPABILITY));
      if (!op_selected(argv, "gemm", gemms[gemm]) || (unaffected && !op_argument(argv, "gemm", NULL)))
        continue;
      (void)snprintf(labels[count], sizeof labels[count], "gemm=%s capability=%s", gemms[gemm],
                     capabilities[i]);
      targets[count] = (OpTarget){labels[count], backends[i], gemm, op_selected(argv, "graphs", "on"),
                                  op_selected(argv, "overlap", "on")};
      count++;
    }
  }
  if (!opened) printf("%s\n", error.message);
  const int status = opened ? op_main(argv, "large", targets, count, pool) : 1;
  for (int i = 0; i < CAPABILITIES; i++)
    if (backends[i]) backends[i]->close(backends[i]);
  pool_close(pool);
  return status;
}
