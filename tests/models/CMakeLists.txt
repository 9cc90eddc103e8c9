add_library(minf_accuracy STATIC accuracy.c)
target_link_libraries(minf_accuracy PUBLIC minf_engine)

add_executable(accuracy driver.c)
target_link_libraries(accuracy PRIVATE minf_accuracy)

minf_test(test_model_defaults SOURCES test_defaults.c LIBRARIES minf_engine checkpoint_support)

function(minf_real_model_test name model)
  minf_device_test(test_${name} SOURCES test_real_model.c LIBRARIES minf_engine_support)
  target_compile_definitions(test_${name} PRIVATE MODEL="${model}" REFERENCE="tests/models/${name}_reference.json")
endfunction()

minf_real_model_test(gpt2 openai-community/gpt2)
minf_real_model_test(smollm2 HuggingFaceTB/SmolLM2-135M-Instruct)
