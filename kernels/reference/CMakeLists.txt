add_library(minf_reference STATIC choose.c primitives.c)
target_link_libraries(minf_reference PUBLIC minf_seam)
