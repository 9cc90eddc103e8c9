// What a sequence drafts, and how much. Every choice follows from counts of tokens, so that runs repeat.
#pragma once

#include "engine/api/options.h"
#include "engine/scheduler.h"

enum { DRAFTS_PER_NEIGHBOUR = 2 };  // that "auto" asks of a step, as the scheduler explains

// An engine's "speculate" option.
typedef struct {
  int most;     // drafts of a sequence in a step, or 0
  bool adapts;  // as "auto" does
  bool is_gpu;
} Speculation;

Speculation speculation_read(const minf_options *options, bool is_gpu);
// The most drafts for each of so many sequences.
int speculation_limit(const Speculation *speculation, int running);

// A request's record of its drafts. Start from {0}.
typedef struct {
  int64_t drafted, accepted;
  int credit;  // tokens that recent drafts gained beyond their cost; negative after failures
} Drafter;

void drafter_count(Drafter *drafter, int drafted, int accepted);
// Fills the sequence's drafts by lookup, with at most `limit`.
void drafter_look_up(const Drafter *drafter, const Speculation *speculation, Sequence *sequence, int limit);
