add_library(minf_tokenizer STATIC
  added.c
  bpe.c
  encode.c
  nfc.c
  normalize.c
  pattern.c
  read_json.c
  read_pieces.c
  read_settings.c
  scan.c
  split.c
  tables.c
  tokenizer.c
  unicode.c
  vocabulary.c
)
target_link_libraries(minf_tokenizer PUBLIC minf_base PRIVATE minf_json minf::pcre2 minf::utf8proc)
