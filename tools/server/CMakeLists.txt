# The serve command, which is part of the program.
file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(mini-infer PRIVATE ${sources})
target_link_libraries(mini-infer PRIVATE minf::event)
