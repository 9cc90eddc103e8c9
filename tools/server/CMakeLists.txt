# The serve command, which is part of the program.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
target_sources(mini-infer PRIVATE ${sources})
target_link_libraries(mini-infer PRIVATE minf::event)
