file(GLOB sources CONFIGURE_DEPENDS *.c schema/*.c)
add_library(minf_grammar STATIC ${sources})
target_link_libraries(minf_grammar PUBLIC minf_base minf_json minf_tokenizer)
