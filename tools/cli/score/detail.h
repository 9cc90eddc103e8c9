// What `score` adds to a record on request: its tokens, and sums over its words.
#pragma once

#include "tools/cli/score/scorer.h"

typedef struct {
  const minf_tokenizer *tokenizer;
  const TextBuffer *text;
  int32_t *ids;     // [count]
  size_t *offsets;  // [count, 2]
  float *logprobs;  // [count], from `first` on
  size_t count;
  size_t listed;  // the first token that is listed
  size_t first;   // the first that is scored
} Detail;

// Adds one window's tokens to the open array of "tokens". Before the text's first window come the tokens that
// are listed but not scored.
void emit_window_tokens(TextBuffer *json, const Detail *detail, const Scored *scored);

// "words": runs of characters between white space. A token counts toward the word in which it starts, and
// white space toward the word after it.
void emit_words(TextBuffer *json, const Detail *detail);
