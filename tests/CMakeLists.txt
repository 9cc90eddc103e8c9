pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# minf_test(NAME SOURCES file... LIBRARIES target...): a cmocka program that runs in the repository's root.
# Exit status 77 reports it as skipped.
function(minf_test name)
  cmake_parse_arguments(PARSE_ARGV 1 TEST "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${TEST_SOURCES})
  target_link_libraries(${name} PRIVATE ${TEST_LIBRARIES} PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_subdirectory(unit)
add_subdirectory(ops)
add_subdirectory(emulator)
add_subdirectory(models)
add_subdirectory(fuzz)
