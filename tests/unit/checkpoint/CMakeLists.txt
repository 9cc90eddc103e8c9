add_library(checkpoint_support STATIC support.c)
target_link_libraries(checkpoint_support PUBLIC minf_models PkgConfig::CMOCKA)

foreach(part json safetensors source row_map load own_codes faults)
  minf_test(test_checkpoint_${part} SOURCES test_${part}.c LIBRARIES checkpoint_support)
endforeach()
target_link_libraries(test_checkpoint_faults PRIVATE minf_faults)
