// Byte-level and SentencePiece-style BPE: text to token ids, and ids back to bytes. The ids equal those of
// the `tokenizers` library. Any number of threads may call these functions on one tokenizer at once, except
// tokenizer_close.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

enum { MAX_SETTINGS_BYTES = 16 << 20 };  // of tokenizer_config.json and its like

typedef struct Tokenizer Tokenizer;

// `path` is a tokenizer.json of any name, or a folder with tokenizer.json or with vocab.json and merges.txt.
// `notices` may be NULL, and is not kept.
Tokenizer *tokenizer_open(const char *path, const Notices *notices, Error *error);
void tokenizer_close(Tokenizer *tokenizer);

// Whether the folder has the files of either form.
bool tokenizer_present(const char *folder);

// Whether the path is SentencePiece's own file, or a folder with no other tokenizer.
bool tokenizer_is_binary(const char *path);
#define BINARY_TOKENIZER                                                                          \
  "SentencePiece's tokenizer.model is not read; load it with transformers' AutoTokenizer, whose " \
  "save_pretrained writes a tokenizer.json"

// Where its files lie, or NULL for a file of another name, whose neighbours may belong to another tokenizer.
const char *tokenizer_folder(const Tokenizer *tokenizer);

typedef enum {
  ENCODE_ADD_SPECIAL = 1,      // add what the post-processor adds: Llama 3's BOS, and nothing for GPT-2
  ENCODE_SPECIAL_AS_TEXT = 2,  // "<|endoftext|>" in the text is 13 characters, not the special token
  ENCODE_SPANS = 4,            // fill Encoding.spans
} EncodeFlag;

// The bytes of the original text that a token stands for. Spans ascend and never overlap; one may hold part
// of a character. A token that stands for no text, such as an added BOS, has an empty span.
typedef struct {
  size_t start, end;
} TokenSpan;

// Start from {0}. Each call replaces the contents and reuses the memory.
typedef struct {
  int32_t *ids;      // [count]
  TokenSpan *spans;  // [count], with ENCODE_SPANS
  size_t count;
  size_t dropped_bytes;  // bytes of the text that the vocabulary has no token for: worth a notice
  size_t ids_capacity, spans_capacity;
} Encoding;

// `text` may hold NUL. Invalid UTF-8 is an ERROR_INPUT that gives the offset. `flags` are EncodeFlags, or 0.
bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t length, unsigned flags,
                      Encoding *encoding, Error *error);
// The same, but no special token takes in a byte that is not 0 in `quoted` [length], which may be NULL.
bool tokenizer_encode_quoted(const Tokenizer *tokenizer, const char *text, const char *quoted, size_t length,
                             unsigned flags, Encoding *encoding, Error *error);
void encoding_free(Encoding *encoding);

// One more than the largest id, added tokens included. Smaller ids may lack a token.
int32_t tokenizer_id_count(const Tokenizer *tokenizer);

// A token's bytes, without a terminator, or NULL for an id that has no token. To decode, join the tokens'
// bytes and pass them through utf8_repair.
const char *tokenizer_token(const Tokenizer *tokenizer, int32_t id, size_t *length);

// Whether a whole text, unlike a continuation, loses one space at its start: the one that encoding put there.
bool tokenizer_strips_space(const Tokenizer *tokenizer);

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

// The ids that the tokenizer's own files name, or -1. A model's config.json may name others.
int32_t tokenizer_bos(const Tokenizer *tokenizer);
int32_t tokenizer_eos(const Tokenizer *tokenizer);
