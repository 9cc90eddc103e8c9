foreach(part utf8 encode files faults)
  minf_test(test_tokenizer_${part} SOURCES test_${part}.c LIBRARIES minf_tokenizer checkpoint_support)
endforeach()
target_link_libraries(test_tokenizer_faults PRIVATE minf_faults)

add_executable(tokenizer_driver driver.c)
target_link_libraries(tokenizer_driver PRIVATE minf_tokenizer)
