add_library(minf_accuracy STATIC accuracy.c)
target_link_libraries(minf_accuracy PUBLIC minf_engine)

add_executable(accuracy driver.c)
target_link_libraries(accuracy PRIVATE minf_accuracy)

minf_test(test_gpt2 SOURCES test_gpt2.c LIBRARIES minf_engine_support)
