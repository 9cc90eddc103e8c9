// Normalization form C, a cluster at a time. Every text here is valid UTF-8.
#pragma once

#include <stdint.h>

#include "loaders/tokenizer/text.h"
#include "loaders/tokenizer/tokenizer.h"

// Start from {0}, and free `points`. Each call reuses the memory.
typedef struct {
  int32_t *points;  // the cluster at hand, decomposed
  size_t point_capacity;
} Nfc;

// The first run of characters at or after `at` that NFC may change; an empty one if there is none.
TokenSpan nfc_next_cluster(Text text, size_t at);

// The result lives until the next call.
bool nfc_compose(Nfc *nfc, Text cluster, Text *composed, Error *error);
