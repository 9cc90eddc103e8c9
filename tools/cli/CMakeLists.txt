# The archives are preferred, so that the built program runs without these packages.
find_path(JSON_C_INCLUDE_DIR json-c/json.h REQUIRED)
find_library(JSON_C_LIBRARY NAMES libjson-c.a json-c REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(mini-infer ${sources})
target_include_directories(mini-infer SYSTEM PRIVATE ${JSON_C_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(mini-infer PRIVATE minf_engine ${JSON_C_LIBRARY} ${UTF8PROC_LIBRARY} Threads::Threads m)
install(TARGETS mini-infer)
