add_library(checkpoint_support STATIC support.c)
target_link_libraries(checkpoint_support PUBLIC minf_models PkgConfig::CMOCKA)

foreach(part json safetensors source load faults)
  minf_test(test_checkpoint_${part} SOURCES test_${part}.c LIBRARIES checkpoint_support)
endforeach()

foreach(function allocate allocate_aligned grow_array format_text open read mmap munmap)
  target_link_options(test_checkpoint_faults PRIVATE -Wl,--wrap=${function})
endforeach()
