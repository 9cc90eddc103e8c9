# These programs need no cmocka, so that they can be copied to another machine and run there.
add_executable(test_ops_cuda test_ops_cuda.c)
target_link_libraries(test_ops_cuda PRIVATE minf_op_harness minf_cuda)
add_test(NAME test_ops_gpu COMMAND test_ops_cuda)
add_test(NAME test_ops_streaming_gpu COMMAND test_ops_cuda size=small filter=/fused gemm=auto streams=always)
set_tests_properties(test_ops_gpu test_ops_streaming_gpu PROPERTIES SKIP_RETURN_CODE 77)

minf_test(test_streaming_bits_gpu SOURCES test_streaming_bits.c LIBRARIES minf_op_harness minf_cuda)
if(TARGET minf_emulator)
  enable_language(CXX)
  minf_test(test_streaming_bits_emulated SOURCES test_streaming_bits.c LIBRARIES minf_op_harness minf_emulator)
endif()

add_executable(test_ops_cpu test_ops_cpu.c)
target_link_libraries(test_ops_cpu PRIVATE minf_op_harness minf_cpu)
add_test(NAME test_ops_cpu COMMAND test_ops_cpu)

minf_test(test_op_harness SOURCES test_harness.c LIBRARIES minf_op_harness minf_cpu)
minf_test(test_pool SOURCES test_pool.c LIBRARIES minf_base)

if(NOT MINF_LAB)
  return()
endif()

add_executable(test_lab_kernels test_lab_kernels.c)
target_link_libraries(test_lab_kernels PRIVATE minf_lab minf_lab_cuda)
add_test(NAME test_lab_kernels_cpu COMMAND test_lab_kernels device=cpu)
add_test(NAME test_lab_kernels_gpu COMMAND test_lab_kernels device=cuda)
set_tests_properties(test_lab_kernels_gpu PROPERTIES SKIP_RETURN_CODE 77)

minf_test(test_lab_checks SOURCES test_lab_checks.c LIBRARIES minf_lab minf_lab_cuda)
target_link_options(test_lab_checks PRIVATE LINKER:--wrap=lab_cpu_kernels)

# Without the emulator, tests/emulator reports the skip.
if(TARGET minf_emulator)
  enable_language(CXX)
  add_library(minf_lab_emulator STATIC lab_emulated.cpp)
  set_target_properties(minf_lab_emulator PROPERTIES CXX_STANDARD 17)
  target_include_directories(minf_lab_emulator BEFORE PRIVATE $<TARGET_PROPERTY:minf_emulator,INCLUDE_DIRECTORIES>)
  target_compile_options(minf_lab_emulator PRIVATE $<TARGET_PROPERTY:minf_emulator,COMPILE_OPTIONS> -O1)
  find_package(CUDAToolkit 12 REQUIRED)
  target_include_directories(minf_lab_emulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(minf_lab_emulator PUBLIC minf_emulator)

  add_executable(test_lab_kernels_emulated test_lab_kernels.c)
  target_link_libraries(test_lab_kernels_emulated PRIVATE minf_lab minf_lab_emulator)
  add_test(NAME test_lab_kernels_emulated COMMAND test_lab_kernels_emulated device=cuda)
endif()
