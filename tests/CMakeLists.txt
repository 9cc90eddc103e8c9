find_package(PkgConfig REQUIRED)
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

# The same for a program that calls device_under_test(): NAME runs it on the CPU, and NAME_gpu on a GPU.
function(minf_device_test name)
  minf_test(${ARGV})
  add_test(NAME ${name}_gpu COMMAND ${name} device=cuda WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name}_gpu PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(file IN LISTS folders)
  cmake_path(GET file PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
