// The public tokenizer: a Tokenizer, found by a model's name, with the BOS rule and the chat template on top.
#pragma once

#include "engine/api/options.h"
#include "loaders/tokenizer/tokenizer.h"

#define REMEDY_NO_TOKENIZER "name one with the tokenizer option, such as openai-community/gpt2"

struct minf_tokenizer {
  Tokenizer *inner;
  struct ChatTemplate *chat;
  int32_t bos;           // or -1
  size_t longest_token;  // in bytes
};

minf_status status_no_tokenizer(void);

// The tokenizer that the options name, or else that of the model at the path `name`.
minf_tokenizer *tokenize_open(const char *name, const minf_options *options, Error *error);

// As tokenizer_encode, by the options of scope "text". Release `encoding` after a failure too.
bool tokenize_text(Encoding *encoding, const minf_tokenizer *tokenizer, const minf_options *options,
                   const char *text, size_t length, bool spans, Error *error);
