// The patterns of Split pre-tokenizers. They are written for Oniguruma and run here by PCRE2, so only what
// means the same to both is accepted.
#pragma once

#include "loaders/tokenizer/text.h"
#include "loaders/tokenizer/tokenizer.h"

typedef struct Pattern Pattern;

Pattern *pattern_compile(const char *source, bool is_literal, Error *error);
void pattern_free(Pattern *pattern);

// One thread's search through a text. Start from {0}; each pattern_start reuses the memory.
typedef struct {
  Text subject;
  TextBuffer copy;  // the text with stand-ins, if it needs any
  void *match_data, *match_context;
} PatternSearch;

bool pattern_start(const Pattern *pattern, PatternSearch *search, Text text, Error *error);

// The first match at or after `from`, which is never empty; without one, an empty span at the text's end.
bool pattern_find(const Pattern *pattern, PatternSearch *search, size_t from, TokenSpan *match, Error *error);
void pattern_search_free(PatternSearch *search);
