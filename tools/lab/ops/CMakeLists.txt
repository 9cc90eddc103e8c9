# minf_lab leaves its GPU to whoever links it: minf_lab_cuda, or the emulator.
add_library(minf_lab STATIC cpu_kernels.c engine_ops.c gemm_op.c lab_device.c lab_ops.c ops.c probe.c roofline.c)
target_link_libraries(minf_lab PUBLIC minf_op_harness minf_cpu)
# Otherwise gcc leaves loops with a comparison scalar.
set_source_files_properties(cpu_kernels.c PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

target_sources(mini-infer PRIVATE comparisons.c int8.c int8_results.c op_results.c ops_command.c)
target_link_libraries(mini-infer PRIVATE minf_lab minf_lab_cuda)
