# The kernel lab's commands, which are part of the program and not of the library.
add_subdirectory(harness)

if(MINF_GENCODE)
  file(GLOB sources CONFIGURE_DEPENDS */*.cu)
  add_library(minf_lab_cuda STATIC ${sources})
  target_link_libraries(minf_lab_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  set_target_properties(minf_lab_cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
  target_compile_options(minf_lab_cuda PRIVATE $<TARGET_PROPERTY:minf_cuda,COMPILE_OPTIONS>)
else()
  add_library(minf_lab_cuda STATIC cuda/without_cuda.c)
endif()
target_link_libraries(minf_lab_cuda PUBLIC minf_cuda)

# minf_lab leaves its GPU to whoever links it: minf_lab_cuda, or the emulator.
add_library(minf_lab STATIC ops/cpu_kernels.c ops/engine_ops.c ops/gemm_op.c ops/lab_device.c ops/lab_ops.c
            ops/ops.c ops/probe.c ops/roofline.c)
target_link_libraries(minf_lab PUBLIC minf_op_harness minf_cpu)
# Otherwise gcc leaves loops with a comparison scalar.
set_source_files_properties(ops/cpu_kernels.c PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

# The search needs nothing of the program, so tests can link it with a made-up judge or with the emulator.
add_library(minf_tune STATIC tune/search.c tune/steps.c)
target_link_libraries(minf_tune PUBLIC minf_tuning m)

file(GLOB predict CONFIGURE_DEPENDS predict/*.c)
target_sources(mini-infer PRIVATE ops/comparisons.c ops/int8.c ops/op_results.c ops/ops_command.c
               tune/search_results.c tune/tune.c tune/tuner.c ${predict})
minf_embed(mini-infer predict/h100.json shipped_calibration)
target_link_libraries(mini-infer PRIVATE minf_lab minf_lab_cuda minf_tune)
