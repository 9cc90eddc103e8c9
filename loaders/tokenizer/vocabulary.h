// Tokens and merges, in hash tables. Byte-level files spell each byte of a token as one printable character
// ("Ġ" is a space), and SentencePiece's spell characters ("▁" is a space). Here tokens are held as their
// bytes, so that text is looked up as it is.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "loaders/tokenizer/text.h"

// Two ids and a rank share 64 bits.
enum { ID_BITS = 21, RANK_BITS = 22, MAX_TOKEN_ID = (1 << ID_BITS) - 1, NO_RANK = (1 << RANK_BITS) - 1 };

typedef enum {
  TOKEN_ABSENT,
  TOKEN_BYTES,     // spelled in the file's alphabet
  TOKEN_TEXT,      // spelled otherwise, or added: plain text, which merging never gives
  TOKEN_FALLBACK,  // SentencePiece's "<0x0A>": one byte of a character that has no token
} TokenKind;

typedef struct {
  uint32_t start, length;  // in Vocabulary.bytes
  uint32_t added;          // 1 + the index among the added tokens, or 0
  uint8_t kind;
  bool is_merged;  // some merge gives it
} Token;

typedef struct {
  uint64_t key;  // 0 in a free slot
  int32_t id;
  // Merging the token's own bytes gives the token. Encoding finds that out and skips the merges from then on.
  atomic_bool is_whole_word;
} TokenSlot;

typedef struct {
  int32_t left, right, result;
} Merge;

// Start from {0}. Add the tokens, then the merges, and call vocabulary_index_merges.
typedef struct {
  bool has_pieces;  // SentencePiece's alphabet; set before any token is added
  TextBuffer bytes;
  Token *tokens;  // [id_count]
  size_t id_count, token_count, token_capacity;
  TokenSlot *slots;  // [slot_mask + 1]
  size_t slot_mask;
  Merge *merges;  // [merge_count], by rank
  size_t merge_count, merge_capacity;
  uint64_t *pairs;  // [pair_mask + 1]: left, right and 1 + rank; 0 in a free slot
  size_t pair_mask;
} Vocabulary;

// Sizes the table for `count` tokens, which saves growing it.
bool vocabulary_reserve(Vocabulary *vocabulary, size_t count, Error *error);
bool vocabulary_add(Vocabulary *vocabulary, Text bytes, TokenKind kind, int32_t id, Error *error);
bool vocabulary_add_merge(Vocabulary *vocabulary, Merge merge, Error *error);
bool vocabulary_index_merges(Vocabulary *vocabulary, Error *error);
void vocabulary_free(Vocabulary *vocabulary);

// Turns a spelling, which is valid UTF-8, into the token's bytes. `room` has the spelling's length.
TokenKind vocabulary_unspell(const Vocabulary *vocabulary, Text *token, char *room, Text spelling);

// Copies a text to `room` with a space for each SPACE_MARK.
Text vocabulary_unmark(char *room, Text text);

// NULL, or -1, if there is no such token. `room` is as above.
TokenSlot *vocabulary_find(const Vocabulary *vocabulary, Text bytes, TokenKind kind);
int32_t vocabulary_find_spelled(const Vocabulary *vocabulary, Text spelling, char *room);

// The rank of the merge that joins two tokens, or NO_RANK.
uint32_t vocabulary_rank(const Vocabulary *vocabulary, int32_t left, int32_t right);

static inline bool vocabulary_has(const Vocabulary *vocabulary, int64_t id) {
  return id >= 0 && (size_t)id < vocabulary->id_count && vocabulary->tokens[id].kind != TOKEN_ABSENT;
}

static inline Text vocabulary_bytes(const Vocabulary *vocabulary, int32_t id) {
  return (Text){vocabulary->bytes.bytes + vocabulary->tokens[id].start, vocabulary->tokens[id].length};
}
