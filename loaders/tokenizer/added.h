// Added tokens: plain text that is found before any other rule applies, leftmost and longest.
#pragma once

#include "loaders/tokenizer/normalize.h"
#include "loaders/tokenizer/vocabulary.h"

enum { MAX_ADDED_BYTES = 1024 };

typedef struct {
  Text content;
  Text decoded;  // set by added_define, in the memory of its copy of `content`
  int32_t id;
  bool is_special;
  bool is_normalized;              // sought after normalization, in what the other added tokens left
  bool is_single_word;             // not found next to a word character
  bool strips_left, strips_right;  // swallows the white space on that side
} AddedToken;

// The tokens of one pass, sorted by content.
typedef struct {
  AddedToken *tokens;  // [count]
  size_t count;
  bool is_first_byte[256];
} AddedSet;

// Start from {0}.
typedef struct {
  AddedToken *tokens;  // [count]; they own their content
  size_t count, capacity;
  AddedSet raw, normalized;
} AddedTokens;

// Sets token->id as `tokenizers` does: to that of the same spelling in the vocabulary, or else to the next
// free one. A token that is added again takes the later settings. Empty content is ignored, with id -1.
bool added_define(AddedTokens *added, Vocabulary *vocabulary, AddedToken *token, Normalizer normalizer,
                  Error *error);

// The id that an added token of this content has, or would share with the vocabulary; otherwise -1.
int32_t added_find_id(const Vocabulary *vocabulary, Text content);

// Fills the two sets, once all tokens are defined.
bool added_prepare(AddedTokens *added, Error *error);
void added_free(AddedTokens *added);

// Set the first five fields.
typedef struct {
  const AddedSet *set;
  Text text;
  const char *quoted;  // [text.length] or NULL: bytes that are no part of any special token
  bool skips_special;
  bool has_marks;  // its spaces stand for SPACE_MARK, which is no white space
  size_t searched, consumed, spaces_end;
} AddedSearch;

// Ordinary text, which may be empty, and the token after it. The last section has no token.
typedef struct {
  TokenSpan before, span;
  const AddedToken *token;
} Section;

Section added_next(AddedSearch *search);
