# run.sh builds these with libFuzzer. Otherwise each is a test that replays inputs/NAME: seeds and past finds.
option(MINF_LIBFUZZER "Link the fuzz targets with libFuzzer" OFF)

foreach(name safetensors config quantized tokenizer chat grammar)
  add_executable(fuzz_${name} ${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE minf_models minf_chat minf_grammar)
  if(MINF_LIBFUZZER)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
    file(GLOB inputs CONFIGURE_DEPENDS inputs/${name}/*)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${inputs})
  endif()
endforeach()
