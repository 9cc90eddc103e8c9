add_library(minf_chat STATIC
  builtins.c
  builtins_lists.c
  builtins_text.c
  builtins_values.c
  call.c
  compare.c
  format_strings.c
  letters.c
  lexer.c
  lookup.c
  loop.c
  messages.c
  numbers.c
  operators.c
  parse_expressions.c
  parse_statements.c
  parser.c
  print.c
  render.c
  strings.c
  template.c
  tokens.c
  value.c
)
target_link_libraries(minf_chat PUBLIC minf_tokenizer PRIVATE minf_json minf::utf8proc m)
