// The op cases on the CPU, with each instruction set that this machine has.
// Arguments: size=small|large filter=WORDS verbose=1 isa=portable|neon|avx2|avx512|amx
#include "kernels/cpu/cpu_backend.h"
#include "tests/ops/arguments.h"

int main(int argc, char **argv) {
  (void)argc;
  Error error;
  Pool *pool = pool_open(0, &error);
  OpTarget targets[CPU_ISA_COUNT];
  int count = 0;
  bool opened = pool != NULL;
  for (CpuIsa isa = CPU_ISA_PORTABLE; opened && isa < CPU_ISA_COUNT; isa++) {
    if (!cpu_isa_available(isa) || !op_selected(argv, "isa", cpu_isa_name(isa))) continue;
    targets[count] = (OpTarget){.label = cpu_isa_name(isa), .backend = cpu_backend_open(pool, isa, &error)};
    opened = targets[count].backend != NULL;
    count += opened;
  }
  if (!opened) printf("%s\n", error.message);
  const int status = opened ? op_main(argv, "small", targets, count, pool) : 1;
  for (int i = 0; i < count; i++) targets[i].backend->close(targets[i].backend);
  pool_close(pool);
  return status;
}
