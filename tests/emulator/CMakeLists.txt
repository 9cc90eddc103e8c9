# The op tests on the shipped CUDA kernels, compiled as host C++. It needs the toolkit's headers, and no GPU.
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND)
  add_test(NAME test_ops_emulated COMMAND sh -c "echo 'SKIPPED: no CUDA toolkit headers'; exit 77")
  set_tests_properties(test_ops_emulated PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()
enable_language(CXX)

# A source file cannot be CUDA in one target and C++ in another, so each is included by a generated one.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
list(FILTER kernels EXCLUDE REGEX "(_hopper|/cublas)\\.cu$")
foreach(kernel IN LISTS kernels)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${kernel})
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "#include \"tests/emulator/emulator.h\"\n#include \"${kernel}\"\n")
  list(APPEND emulated ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
endforeach()

add_library(minf_emulator STATIC fibers.cpp mma.cpp runtime.cpp ${emulated})
set_target_properties(minf_emulator PROPERTIES CXX_STANDARD 17)
target_include_directories(minf_emulator BEFORE PRIVATE shadow)
target_include_directories(minf_emulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(minf_emulator PUBLIC minf_kernels minf_nvrtc)
# Fibers jump between stacks, which neither shadow stacks nor ASan's stack poisoning can follow.
target_compile_options(minf_emulator PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas -fcf-protection=none
                       "$<$<CXX_COMPILER_ID:GNU>:--param=asan-stack=0>")
# GCC would otherwise keep values in registers across a switch, having seen that the callee leaves them alone.
set_source_files_properties(fibers.cpp PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fno-ipa-ra>")
set_source_files_properties(${emulated} PROPERTIES COMPILE_OPTIONS -O1)

add_executable(test_ops_emulated test_ops_emulated.c)
target_link_libraries(test_ops_emulated PRIVATE minf_op_harness minf_emulator)
# In f32 both cards run the same kernels. Those kernels are templates that serve 16 bits on the older card too, so
# two formats there suffice. Sanitizers make it slower, so under them each kind of number runs once.
set(runs f32:75 f16:89 bf16+int8:89)
if(NOT MINF_SANITIZE)
  list(APPEND runs f32+int8:75 f16:75 bf16+int8:75 bf16:89 f16+int8:89 bf16+int4:89)
endif()
foreach(run IN LISTS runs)
  string(REGEX REPLACE "[+:]" "_" name test_ops_emulated_${run})
  string(REGEX REPLACE "(.*):(.*)" "filter=/\\1/;capability=\\2" arguments ${run})
  add_test(NAME ${name} COMMAND test_ops_emulated ${arguments})
  set_tests_properties(${name} PROPERTIES COST 100)
endforeach()
# The other types differ from bf16+int4 in one function, and these cases reach each kernel that calls it.
foreach(format f16+int4 f32+int4)
  string(REPLACE "+" "_" name test_ops_emulated_${format})
  add_test(NAME ${name} COMMAND test_ops_emulated "filter=up: /${format}/")
endforeach()
# Few of the cases are large enough to get the streaming GEMM by themselves.
foreach(format f16 bf16+int8)
  string(REPLACE "+" "_" name test_ops_emulated_streaming_${format})
  add_test(NAME ${name} COMMAND test_ops_emulated filter=/${format}/fused capability=89 streams=always)
endforeach()
