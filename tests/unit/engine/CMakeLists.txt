add_library(minf_engine_support STATIC support.c fake.c)
target_link_libraries(minf_engine_support PUBLIC minf_accuracy PkgConfig::CMOCKA)

foreach(name api drafts fairness options paging requests scheduler text_stream)
  minf_test(test_${name} SOURCES test_${name}.c LIBRARIES minf_engine_support)
endforeach()

foreach(name constraint deterministic embedding profile properties sampler speculation)
  minf_device_test(test_${name} SOURCES test_${name}.c LIBRARIES minf_engine_support)
endforeach()

# Sanitizers would make the second too slow.
set(emulated speculation)
if(NOT MINF_SANITIZE)
  list(APPEND emulated deterministic)
endif()
if(TARGET minf_emulator)
  enable_language(CXX)
  foreach(name IN LISTS emulated)
    set(test test_${name}_emulated)
    add_executable(${test} test_${name}.c)
    target_compile_definitions(${test} PRIVATE EMULATED)
    # The linker then takes the emulator's back end, and nothing of the real one.
    target_link_libraries(${test} PRIVATE minf_emulator minf_engine_support)
    target_link_options(${test} PRIVATE LINKER:--undefined=cuda_backend_open)
    add_test(NAME ${test} COMMAND ${test} device=cuda WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${test} PROPERTIES COST 100)
  endforeach()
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
