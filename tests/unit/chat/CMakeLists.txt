minf_test(test_chat_calls SOURCES test_calls.c LIBRARIES minf_engine checkpoint_support minf_faults)

add_executable(chat_driver driver.c)
target_link_libraries(chat_driver PRIVATE minf_engine)

add_executable(chat_interpreter interpreter.c)
target_link_libraries(chat_interpreter PRIVATE minf_chat minf_json)
