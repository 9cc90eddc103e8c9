add_library(minf_kernels STATIC kv_cache.c plan.c weight.c)
target_link_libraries(minf_kernels PUBLIC minf_base)

add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(cuda)
