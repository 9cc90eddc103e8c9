// Which waiting sequence may go ahead of which others, and how much of that the others must bear.
//
// A sequence's size is that of the job that it is part of, so a job's own sequences keep their order. Going
// ahead costs credit, which only the rows of the other sequences earn. However many small jobs arrive, the
// large ones therefore keep about half of the rows.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum { SIZE_CLASSES = 31 };

// A sequence's claim to go ahead.
typedef struct Claim {
  int size, high_size;  // of its job, in tokens: a low and a high estimate
  int cost;             // of going ahead: its own rows
  int prompt_count;
  bool went_ahead;  // when it was last admitted
  TAILQ_ENTRY(Claim) link;
} Claim;

// Holds pointers to itself, so it cannot be moved.
typedef struct {
  TAILQ_HEAD(, Claim) waiting[SIZE_CLASSES];  // by the logarithm of their size, each in order
  int credit, max_credit;                     // in rows
} Fairness;

// `job_tokens` is 0 for a sequence that is a job by itself.
Claim claim_of(int prompt_count, int new_tokens, int job_tokens);
// Whether it may take the other's slot and pages, and its place.
bool claim_displaces(const Claim *claim, const Claim *other);
// Whether its prompt may run before the other's.
bool claim_precedes(const Claim *claim, const Claim *other);

void fairness_open(Fairness *fairness, int step_rows);
void fairness_add(Fairness *fairness, Claim *claim);
void fairness_remove(Fairness *fairness, Claim *claim);

// The first of the smallest that wait, if there is credit for it. Otherwise NULL.
Claim *fairness_next(const Fairness *fairness);
void fairness_charge(Fairness *fairness, Claim *claim);
// For rows that the sequence computes for the first time.
void fairness_earn(Fairness *fairness, const Claim *claim, int rows);
// For a step that held nobody up.
void fairness_reset(Fairness *fairness);
