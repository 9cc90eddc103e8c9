file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c ../common/*.c)
add_executable(mini-infer ${sources})
target_link_libraries(mini-infer PRIVATE minf_engine minf::json_c minf::utf8proc Threads::Threads m)
