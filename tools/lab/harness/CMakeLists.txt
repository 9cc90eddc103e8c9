# The op harness, which the op tests and the lab share.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(minf_op_harness STATIC ${sources})
target_link_libraries(minf_op_harness PUBLIC minf_reference)
