// Normalizers, with a record of what they changed so that positions can be mapped back.
#pragma once

#include "loaders/tokenizer/nfc.h"

// NFC, or else SentencePiece's rules for spaces.
typedef struct {
  bool composes;
  bool merges_marks;  // a space and SPACE_MARK are the same. The library writes the mark, and we the space.
  bool adds_space;    // before any text, even before a space
} Normalizer;

typedef struct {
  TokenSpan original, normalized;
} Edit;

// Start from {0}. Each call reuses the memory.
typedef struct {
  TextBuffer output;
  Edit *edits;  // [edit_count], in order
  size_t edit_count, edit_capacity;
  Nfc nfc;
} Normalized;

// Replaces *text, which is valid UTF-8, if it needs a change. The result lives until the next call.
bool normalize(Normalized *out, Normalizer normalizer, Text *text, Error *error);

// Where a position of the last result lies in its original. One within an edit maps to the edit's end.
size_t normalized_origin(const Normalized *normalized, size_t position);

void normalized_free(Normalized *normalized);
