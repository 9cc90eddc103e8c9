# The batch command, which is part of the program.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(minf_batch STATIC ${sources})
target_link_libraries(minf_batch PUBLIC minf_server)
target_link_libraries(mini-infer PRIVATE minf_batch)
