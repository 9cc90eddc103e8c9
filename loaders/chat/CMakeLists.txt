add_library(minf_chat STATIC builtins.c template.c lexer.c operators.c parser.c render.c strings.c value.c)
target_link_libraries(minf_chat PUBLIC minf_tokenizer PRIVATE minf_json)
