# What every command stands on. It knows none of them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(minf_common STATIC ${sources})
target_link_libraries(minf_common PUBLIC minf_engine minf_base minf::json_c PRIVATE minf::utf8proc)
