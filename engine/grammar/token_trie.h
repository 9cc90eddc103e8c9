// A vocabulary as flat tries, so that one refused byte rules out all the tokens that go on from it.
#pragma once

#include "loaders/tokenizer/tokenizer.h"

// In depth-first order. Of tokens with equal bytes, each has a last node of its own.
typedef struct {
  int32_t token;  // that ends here, or -1
  int32_t after;  // the first node that is not below this one
  uint16_t depth;
  uint8_t byte;
} TrieNode;

typedef struct {
  TrieNode *nodes;
  int count;
} Trie;

enum { MAX_TOKEN_BYTES = 1024, NOT_PLAIN = UINT8_MAX };

// A plain token is whole characters that a JSON string takes as they are. Nearly all are, and within a free
// string their lengths alone decide. Longer tokens, and those that are no text, are in neither trie.
typedef struct {
  int token_count;
  Trie plain, others;
  uint8_t *plain_lengths;  // [token_count, rounded up to 32]: in characters, or NOT_PLAIN
  uint32_t *plain_mask;    // a bit for each
  int longest_plain;
} TokenTries;

// False for a special token, unless it is a marker of reasoning or of calls.
bool token_is_text(const Tokenizer *tokenizer, int32_t id);

// Of the ids below `token_count`.
TokenTries *token_tries_create(const Tokenizer *tokenizer, int token_count, Error *error);
void token_tries_free(TokenTries *tries);

// The longest token that the text starts with, or -1.
int32_t token_tries_longest(const TokenTries *tries, const char *text, size_t length);
