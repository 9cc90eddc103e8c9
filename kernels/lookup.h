// Drafting by lookup, the same on the host and on a device: find the earlier place in a text whose tokens
// best match the text's end, and guess that what followed there follows again.
#pragma once

#include "kernels/batch.h"

enum { LONGEST_MATCH = 16 };

typedef struct {
  const int32_t *tokens;
  const int32_t *pages;  // a page table into `tokens`, or NULL if they lie in order
  int length;            // at least 1
} LookupText;

SAMPLING_FUNCTION int32_t lookup_token(const LookupText *text, int position) {
  const int page = text->pages ? text->pages[position / PAGE_TOKENS] : position / PAGE_TOKENS;
  return text->tokens[(int64_t)page * PAGE_TOKENS + position % PAGE_TOKENS];
}

// Ranks `source`, which is below the length, as the place to copy from. The largest key wins: that of the
// longest match before it, and the latest among equals.
SAMPLING_FUNCTION uint64_t lookup_key(const LookupText *text, int source) {
  int match = 0;
  while (match < LONGEST_MATCH && match < source &&
         lookup_token(text, source - 1 - match) == lookup_token(text, text->length - 1 - match))
    match++;
  return (uint64_t)match << 32 | (uint32_t)source;
}

SAMPLING_FUNCTION int lookup_match(uint64_t key) { return (int)(key >> 32); }

// The guess for position length + index. A copy that reaches the text's end goes on to copy itself.
SAMPLING_FUNCTION int32_t lookup_draft(const LookupText *text, uint64_t key, int index) {
  const int source = (int)(uint32_t)key;
  return lookup_token(text, source + index % (text->length - source));
}

static inline uint64_t lookup_best_key(const LookupText *text) {
  uint64_t best = 0;
  for (int source = 1; source < text->length; source++) {
    const uint64_t key = lookup_key(text, source);
    if (key > best) best = key;
  }
  return best;
}
