# Launch shapes as data, and their file. It is plain C, so every build has it and can test it.
add_library(minf_tuning STATIC store.c tuning.c tuning_file.c)
target_link_libraries(minf_tuning PUBLIC minf_kernels)

add_subdirectory(nvrtc)
