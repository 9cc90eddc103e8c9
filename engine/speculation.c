#include "engine/speculation.h"

#include "engine/base/memory.h"
#include "kernels/lookup.h"

enum {
  SHORTEST_MATCH = 2,
  // The rest are for "auto". Up to so many rows, a step costs little more than its read of the weights.
  GPU_DRAFTS = 7,
  GPU_CHEAP_ROWS = 64,
  CPU_CHEAP_ROWS = 32,
  FEWEST_DRAFTS = 3,  // that a batch must have room for
  // A match's strength is its length plus the request's credit.
  LEAST_STRENGTH = 3,
  LEAST_CREDIT = -6,
  MOST_CREDIT = 4,
  DRAFTS_PER_TOKEN = 4,  // a step's drafts cost about one token, and one more for each so many
};

Speculation speculation_read(const minf_options *options, bool is_gpu) {
  Speculation speculation = {.most = option_int(options, OPTION_SPECULATE),
                             .adapts = option_is(options, OPTION_SPECULATE, "auto"),
                             .is_gpu = is_gpu};
  if (speculation.adapts) speculation.most = is_gpu ? GPU_DRAFTS : MAX_DRAFTS;
  return speculation;
}

int speculation_limit(const Speculation *speculation, int running) {
  if (!speculation->adapts) return speculation->most;
  const int rows = speculation->is_gpu ? GPU_CHEAP_ROWS : CPU_CHEAP_ROWS;
  for (int limit = speculation->most; limit >= FEWEST_DRAFTS; limit /= 2) {
    if ((1 + limit) * running <= rows) return limit;
  }
  return 0;
}

void drafter_count(Drafter *drafter, int drafted, int accepted) {
  drafter->drafted += drafted;
  drafter->accepted += accepted;
  const int credit = drafter->credit + accepted - (1 + drafted / DRAFTS_PER_TOKEN);
  drafter->credit = max_int(min_int(credit, MOST_CREDIT), LEAST_CREDIT);
}

static int count_drafts(const Drafter *drafter, const Speculation *speculation, const Sequence *sequence,
                        int match, int limit) {
  if (!speculation->adapts) return match >= SHORTEST_MATCH ? limit : 0;
  const int strength = match + drafter->credit;
  if (strength < LEAST_STRENGTH) return 0;
  // A GPU is some steps ahead of this match, and finds its own. Steps of one shape replay one graph.
  if (speculation->is_gpu && !sequence->mask) return limit;
  return match >= SHORTEST_MATCH ? min_int(strength - 1, limit) : 0;
}

void drafter_look_up(const Drafter *drafter, const Speculation *speculation, Sequence *sequence, int limit) {
  const LookupText text = {.tokens = sequence->tokens, .length = sequence->token_count};
  const uint64_t key = lookup_best_key(&text);
  sequence->draft_count = count_drafts(drafter, speculation, sequence, lookup_match(key), limit);
  for (int i = 0; i < sequence->draft_count; i++) sequence->drafts[i] = lookup_draft(&text, key, i);
}
