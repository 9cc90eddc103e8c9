// Random texts of a grammar, byte by byte.
#pragma once

#include "engine/base/buffer.h"
#include "engine/grammar/matcher.h"
#include "kernels/sampling.h"

typedef enum { WALK_ENDED, WALK_TOO_LONG, WALK_FAILED, WALK_STUCK } WalkResult;

// Half the time it tries the bytes that close something first, so that most texts come to an end.
static inline WalkResult random_walk(TextBuffer *text, Matcher *matcher, uint64_t *random,
                                     size_t most_bytes) {
  static const char likely[] = "\"\"}],09.-";
  Expression state = matcher->grammar->starts[REASONING_NONE];
  Error error;
  while (text->length < most_bytes) {
    const uint64_t bits = sampling_mix(++*random);
    if (matcher_may_end(matcher, state) && bits % 4 == 0) return WALK_ENDED;
    Expression next = NOTHING;
    char byte = 0;
    for (unsigned i = bits >> 2 & 1; i <= 256 && next == NOTHING; i++) {
      byte = (char)((bits >> 8) + i * (bits >> 16 | 1));  // an odd stride meets every byte
      if (i == 0) byte = likely[(bits >> 32) % (sizeof likely - 1)];
      next = state;
      if (!matcher_advance(matcher, &next, &byte, 1, &error)) return WALK_FAILED;
    }
    if (next == NOTHING) return matcher_may_end(matcher, state) ? WALK_ENDED : WALK_STUCK;
    buffer_add(text, &byte, 1);
    state = next;
  }
  return WALK_TOO_LONG;
}
