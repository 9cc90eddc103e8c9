// Normalization form C, with a record of what changed so that positions can be mapped back.
#pragma once

#include <stdint.h>

#include "loaders/tokenizer/text.h"
#include "loaders/tokenizer/tokenizer.h"

typedef struct {
  TokenSpan original, normalized;
} NfcEdit;

// Start from {0}. Each call reuses the memory.
typedef struct {
  TextBuffer output;
  NfcEdit *edits;
  int32_t *points;  // the cluster at hand, decomposed
  size_t edit_count, edit_capacity, point_capacity;
} Nfc;

// Replaces *text, which is valid UTF-8, if it needs a change. The result lives until the next call.
bool nfc_apply(Nfc *nfc, Text *text, Error *error);

// Where a position of the last result lies in its original. One within a changed cluster maps to its end.
size_t nfc_original_position(const Nfc *nfc, size_t position);

void nfc_free(Nfc *nfc);
