add_library(minf_engine_support STATIC support.c fake.c)
target_link_libraries(minf_engine_support PUBLIC minf_accuracy PkgConfig::CMOCKA)

foreach(name api drafts fairness options paging requests scheduler text_stream)
  minf_test(test_${name} SOURCES test_${name}.c LIBRARIES minf_engine_support)
endforeach()

foreach(name constraint embedding profile properties sampler speculation)
  minf_device_test(test_${name} SOURCES test_${name}.c LIBRARIES minf_engine_support)
endforeach()

# The emulator replaces CUDA's runtime, so one program cannot link both.
if(TARGET minf_emulator AND NOT MINF_GENCODE)
  enable_language(CXX)
  add_executable(test_speculation_emulated test_speculation.c)
  target_link_libraries(test_speculation_emulated PRIVATE minf_emulator minf_engine_support)
  target_link_options(test_speculation_emulated PRIVATE LINKER:--undefined=cuda_device_count)
  target_compile_definitions(test_speculation_emulated PRIVATE EMULATED)
  add_test(NAME test_speculation_emulated COMMAND test_speculation_emulated device=cuda
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()

minf_device_test(test_faults SOURCES test_faults.c LIBRARIES minf_engine_support minf_faults)
minf_test(test_overlap_gpu SOURCES test_overlap.c LIBRARIES minf_engine_support)

add_test(NAME exported_symbols
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:mini_infer>
          -DHEADER=${PROJECT_SOURCE_DIR}/engine/include/mini_infer.h
          -P ${CMAKE_CURRENT_SOURCE_DIR}/exported_symbols.cmake)

add_test(NAME installed_library
  COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DCC=${CMAKE_C_COMPILER} -DSANITIZE=${MINF_SANITIZE}
          -DLIBDIR=${CMAKE_INSTALL_LIBDIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/installed_library.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
