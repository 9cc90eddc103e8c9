# The serve command, which is part of the program.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(minf_server STATIC ${sources})
target_link_libraries(minf_server PUBLIC minf_common PRIVATE minf::event)
target_link_libraries(mini-infer PRIVATE minf_server)
minf_embed(minf_server http/chat.html chat_page_html)
