add_library(minf_json STATIC json.c)
target_link_libraries(minf_json PUBLIC minf_base minf::json_c)

add_subdirectory(checkpoint)
add_subdirectory(tokenizer)
add_subdirectory(chat)
add_subdirectory(hub)
