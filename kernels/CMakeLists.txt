add_library(minf_seam STATIC plan.c store.c tuning.c tuning_file.c weight.c)
target_link_libraries(minf_seam PUBLIC minf_base)

add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(cuda)
