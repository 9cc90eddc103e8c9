foreach(name probe frozen/program)
  cmake_path(GET name FILENAME stem)
  add_executable(compat_${stem} ${name}.c)
  target_link_libraries(compat_${stem} PRIVATE mini_infer::mini_infer)
endforeach()

minf_test(test_tuning_sample SOURCES test_tuning_sample.c LIBRARIES minf_tuning)
