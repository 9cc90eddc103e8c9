# json-c is linked statically where its archive exists, so that a built program runs without it.
find_path(JSON_C_INCLUDE_DIR json-c/json.h REQUIRED)
find_library(JSON_C_LIBRARY NAMES libjson-c.a json-c REQUIRED)
add_library(minf_json STATIC json.c)
target_include_directories(minf_json SYSTEM PUBLIC ${JSON_C_INCLUDE_DIR})
target_link_libraries(minf_json PUBLIC minf_base ${JSON_C_LIBRARY})

add_subdirectory(checkpoint)
add_subdirectory(tokenizer)
add_subdirectory(hub)
