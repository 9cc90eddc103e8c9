add_library(minf_cpu STATIC backend.c pack.c runner.c isa/portable.c)
target_link_libraries(minf_cpu PUBLIC minf_kernels)

# Only these files may hold an instruction set's code: backend.c asks the CPU before it calls into one.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  target_sources(minf_cpu PRIVATE isa/avx2.c isa/avx512.c)
  # On Zen 3, where a GEMM's loop starts within a cache line is worth 2% of prefill.
  set_source_files_properties(isa/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c;-falign-loops=64")
  set_source_files_properties(isa/avx512.c PROPERTIES COMPILE_OPTIONS
                              "-mavx512bw;-mavx512dq;-mavx512vl;-mavx512vnni;-mfma;-mf16c")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  target_sources(minf_cpu PRIVATE isa/neon.c)
  set_source_files_properties(isa/neon.c PROPERTIES COMPILE_OPTIONS "-march=armv8.2-a+dotprod")
endif()
