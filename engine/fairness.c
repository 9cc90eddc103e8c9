#include "engine/fairness.h"

#include "engine/base/memory.h"

enum {
  SIZE_RATIO = 3,  // jobs that are closer in size keep their order
  // A high limit says little about where a text will end, so a job is taken to end between these two.
  EARLY_END = 96,
  LATE_END = 256,
  CREDIT_STEPS = 4,
  MIN_CREDIT = 2048,
};

_Static_assert(LATE_END < SIZE_RATIO * EARLY_END, "no two jobs may displace each other");

Claim claim_of(int prompt_count, int new_tokens, int job_tokens) {
  const int low = prompt_count + min_int(new_tokens, EARLY_END),
            high = prompt_count + min_int(new_tokens, LATE_END);
  return (Claim){.size = job_tokens ? job_tokens : low,
                 .high_size = job_tokens ? job_tokens : high,
                 .cost = high,
                 .prompt_count = prompt_count};
}

bool claim_displaces(const Claim *claim, const Claim *other) {
  return claim->size <= other->high_size / SIZE_RATIO;
}

bool claim_precedes(const Claim *claim, const Claim *other) {
  return claim->size < other->size && claim->prompt_count <= other->prompt_count / SIZE_RATIO;
}

void fairness_open(Fairness *fairness, int step_rows) {
  for (int i = 0; i < SIZE_CLASSES; i++) TAILQ_INIT(&fairness->waiting[i]);
  fairness->max_credit = max_int(CREDIT_STEPS * step_rows, MIN_CREDIT);
  fairness_reset(fairness);
}

static int class_of(const Claim *claim) { return SIZE_CLASSES - __builtin_clz(claim->size); }

void fairness_add(Fairness *fairness, Claim *claim) {
  claim->went_ahead = false;
  TAILQ_INSERT_TAIL(&fairness->waiting[class_of(claim)], claim, link);
}

void fairness_remove(Fairness *fairness, Claim *claim) {
  TAILQ_REMOVE(&fairness->waiting[class_of(claim)], claim, link);
}

static int cost_of(const Fairness *fairness, const Claim *claim) {
  return min_int(claim->cost, fairness->max_credit / 2);
}

// A claim leaves as much credit as it takes, so that there is some for a smaller one.
Claim *fairness_next(const Fairness *fairness) {
  for (int i = 0; i < SIZE_CLASSES; i++) {
    Claim *claim = TAILQ_FIRST(&fairness->waiting[i]);
    if (claim) return 2 * cost_of(fairness, claim) <= fairness->credit ? claim : NULL;
  }
  return NULL;
}

void fairness_charge(Fairness *fairness, Claim *claim) {
  claim->went_ahead = true;
  fairness->credit -= cost_of(fairness, claim);
}

void fairness_earn(Fairness *fairness, const Claim *claim, int rows) {
  if (!claim->went_ahead) fairness->credit = min_int(fairness->credit + rows, fairness->max_credit);
}

void fairness_reset(Fairness *fairness) { fairness->credit = fairness->max_credit; }
