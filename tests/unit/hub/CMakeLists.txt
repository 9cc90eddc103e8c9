minf_test(test_hub SOURCES test_hub.c LIBRARIES minf_hub)

add_executable(hub_driver hub_driver.c)
target_link_libraries(hub_driver PRIVATE minf_hub)
foreach(function calloc read pread write fsync flock symlink unlink dlopen)
  target_link_options(hub_driver PRIVATE -Wl,--wrap=${function})
endforeach()
