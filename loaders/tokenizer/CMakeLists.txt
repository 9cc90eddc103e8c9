# PCRE2 and utf8proc are linked statically where their archives exist, so that a built program runs without
# them.
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc REQUIRED)

add_library(minf_tokenizer STATIC
  added.c
  bpe.c
  encode.c
  nfc.c
  pattern.c
  read_json.c
  read_settings.c
  scan.c
  split.c
  tables.c
  tokenizer.c
  unicode.c
  vocabulary.c
)
target_include_directories(minf_tokenizer SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(minf_tokenizer PUBLIC minf_base PRIVATE minf_json ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
