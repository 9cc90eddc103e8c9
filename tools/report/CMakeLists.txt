file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(minf_report STATIC ${sources})
target_link_libraries(minf_report PUBLIC minf_common)
