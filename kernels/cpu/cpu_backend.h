// The CPU back end. One binary holds kernels for several instruction sets, and picks one when it opens.
#pragma once

#include "engine/base/pool.h"
#include "kernels/backend.h"

// From the slowest up.
typedef enum {
  CPU_ISA_BEST,
  CPU_ISA_PORTABLE,
  CPU_ISA_NEON,
  CPU_ISA_AVX2,
  CPU_ISA_AVX512,
  CPU_ISA_AMX,
  CPU_ISA_COUNT
} CpuIsa;

// "best", "portable", "neon", "avx2", "avx512" or "amx".
const char *cpu_isa_name(CpuIsa isa);

// Whether this build and this machine can run it.
bool cpu_isa_available(CpuIsa isa);

// `pool` must outlive the back end. No result depends on how many threads it has.
Backend *cpu_backend_open(Pool *pool, CpuIsa isa, Error *error);
