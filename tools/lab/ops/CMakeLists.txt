# minf_lab leaves its GPU to whoever links it: minf_lab_cuda, or the emulator.
add_library(minf_lab STATIC cpu_kernels.c lab.c)
target_link_libraries(minf_lab PUBLIC minf_op_harness minf_cpu)
target_link_libraries(mini-infer PRIVATE minf_lab minf_lab_cuda)
