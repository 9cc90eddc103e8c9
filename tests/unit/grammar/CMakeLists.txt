add_executable(grammar_driver driver.c)
target_link_libraries(grammar_driver PRIVATE minf_grammar)

minf_test(test_matcher SOURCES test_matcher.c LIBRARIES minf_grammar minf_faults)
