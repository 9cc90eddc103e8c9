// Byte-pair encoding of one word: the pair of lowest rank merges first, and among equals the leftmost.
#pragma once

#include "loaders/tokenizer/vocabulary.h"

typedef struct {
  Vocabulary vocabulary;
  int32_t byte_ids[256];  // -1 for a byte without a token
  bool falls_back;        // a character without a token becomes TOKEN_FALLBACKs; set before bpe_prepare
  int32_t unknown;        // what such a byte or character becomes otherwise; with -1 it is dropped
  bool fuse_unknown;      // a run of them becomes one token
  bool ignore_merges;     // a word that is a token is taken whole
} Bpe;

typedef struct {
  int32_t id;
  int32_t start, end;      // bytes of the word
  int32_t previous, next;  // symbols, while merging
} Symbol;

// A word's tokens. Start from {0}; each call reuses the memory.
typedef struct {
  Symbol *symbols;  // [count]
  size_t count;
  size_t dropped_bytes;  // over all calls
  uint64_t *tree;
  size_t symbol_capacity, tree_capacity;
} Word;

// Indexes the merges and fills byte_ids. Returns false if memory runs out.
bool bpe_prepare(Bpe *bpe, Error *error);

// Takes O(n log n) time for n bytes.
bool bpe_encode(const Bpe *bpe, Text text, Word *word, Error *error);
void word_free(Word *word);
