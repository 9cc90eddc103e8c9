add_library(minf_reference STATIC primitives.c sample.c)
target_link_libraries(minf_reference PUBLIC minf_kernels)
