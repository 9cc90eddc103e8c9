// What the tokenizer's tests share, besides the scratch folders of the checkpoint tests.
#pragma once

#include "loaders/tokenizer/text.h"
#include "loaders/tokenizer/tokenizer.h"
#include "tests/unit/checkpoint/support.h"

#define FIXTURES "tests/fixtures/tokenizers"

static inline Tokenizer *open_or_fail(const char *path) {
  Error error;
  Tokenizer *tokenizer = tokenizer_open(path, NULL, &error);
  if (!tokenizer) fail_msg("%s", error.message);
  return tokenizer;
}

static inline Tokenizer *open_fixture(const char *name) { return open_or_fail(path_in(FIXTURES, name).text); }

static inline void encode_or_fail(const Tokenizer *tokenizer, Text text, unsigned flags, Encoding *encoding) {
  Error error;
  if (!tokenizer_encode(tokenizer, text.bytes, text.length, flags, encoding, &error))
    fail_msg("%s", error.message);
}

static inline Text token_text(const Tokenizer *tokenizer, int32_t id) {
  Text text;
  text.bytes = tokenizer_token(tokenizer, id, &text.length);
  assert_non_null(text.bytes);
  return text;
}
