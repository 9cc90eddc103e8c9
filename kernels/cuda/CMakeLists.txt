add_library(minf_cuda STATIC absent.c)
target_link_libraries(minf_cuda PUBLIC minf_seam)
