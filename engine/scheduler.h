// Continuous batching over a paged KV cache, as integer code with no device in it.
//
// Sequences are admitted in order of arrival, with pages for the tokens that they have, and take more as they
// grow. When there are none, the last in the queue is preempted: it gives up its slot and pages, and later
// computes again only what has been overwritten. The first thus always advances. A small job's sequence goes
// ahead of much larger ones, and preempts them if it must; fairness.h has the rules.
//
// Steps are planned ahead of their results: a row past the known tokens is TOKEN_SAMPLED, and a sequence that
// stops early leaves rows in flight, whose results its owner drops. A mask depends on the token
// before it, so a sequence that has one sits out the steps that are planned until that token is known.
//
// A step with drafts advances a sequence by an amount that is known only once it retires. Until then the
// counts here assume that every draft is accepted, and later steps follow it wherever it ended. A page is
// shared only once all its tokens are known, so never with an unverified row.
#pragma once

#include "engine/fairness.h"
#include "engine/pages.h"

typedef enum {
  SEQUENCE_STOPPED,  // outside the queue: not yet added, or with no more rows to schedule. So is the queue's
                     // head
  SEQUENCE_WAITING,  // for its first slot and pages
  SEQUENCE_RUNNING,  // with a slot and at least one page
  SEQUENCE_PREEMPTED,  // waiting again
} SequenceState;

typedef struct {
  TokenBias *items;  // for distinct ids
  int count;
} Biases;

// What a sequence gives in place of tokens and scores. Row p's hidden state counts as the result for p + 1.
typedef enum { STATES_NONE, STATES_SUMMED, STATES_EACH } States;

typedef struct Sequence Sequence;
struct Sequence {
  // Set by the owner. Row p reads the token at position p and predicts the one at p + 1.
  int32_t *tokens;  // the prompt's, then the new ones, which the owner adds as their steps retire
  int prompt_count, token_count;
  int rows;           // prompt_count + new tokens - 1, and at least 1
  int first_result;   // the first position that is scored or sampled: 1 to prompt_count
  Sampling sampling;  // but for its bias_count and masked
  Biases biases;
  Biases early_biases;  // in their place, for the tokens at positions below min_length
  int min_length;
  const uint32_t *mask;  // for the token after the `token_count` known ones, then after each draft; or NULL
  // Guesses at the tokens after the known ones. A step that is planned further ahead looks up as many itself.
  int32_t drafts[MAX_DRAFTS];
  int draft_count;
  bool scored, distributions;
  States states;  // with any, it has a row for each token of its prompt and no more
  int top_count;
  bool is_private;  // it neither uses other sequences' pages nor offers its own
  int job_tokens;   // of the job that it is part of, or 0
  int32_t *pages;   // room for sequence_pages()

  // The scheduler's, from zero.
  SequenceState state;
  int known_tokens;      // token_count when it was last admitted
  int scheduled_tokens;  // rows that steps were given, reused ones included
  int furthest;          // the most that scheduled_tokens has been
  int next_result;       // the first position whose result no step has been asked for
  int steps_in_flight;   // that hold a row of it
  int unverified;        // drafts in those steps
  int slot;
  int page_count;
  int indexed;    // of its pages, the first ones that the index has, or has equals of
  Prefix root;    // that its first page follows
  Prefix prefix;  // that the indexed pages form
  int reused;     // tokens that its first admission found in the cache
  Claim claim;
  Sequence *previous, *next;  // in the queue
};

static inline int sequence_pages(const Sequence *sequence) { return (sequence->rows - 1) / PAGE_TOKENS + 1; }

// Whether the scheduler has let go of it and of its pages.
static inline bool sequence_is_retired(const Sequence *sequence) {
  return sequence->state == SEQUENCE_STOPPED && sequence->steps_in_flight == 0;
}

typedef struct {
  Sequence *sequence;
  int outputs, drafts;
  int spans, span_rows;  // and the rows in each of them
} StepMember;

// A step in flight. Its results belong to its members in order.
typedef struct {
  StepMember *members;
  int member_count;
  int top_count;
  bool distributions;
  bool first_token;  // it samples some sequence's first new token
} ScheduledStep;

// Holds pointers to itself, so it cannot be moved.
typedef struct {
  int chunk_rows;  // the most rows of one sequence in one step
  bool reuses;     // pages of common prefixes
  // A step takes drafts only if there are this many for each decoding sequence but one, since all wait for
  // them.
  int drafts_per_neighbour;
  Sequence queue;  // the head of a ring: running sequences in order, then waiting ones
  Fairness fairness;
  PagePool pool;
  int32_t *free_slots;
  int slots, free_slot_count;
  uint64_t plans;                            // begun so far: the pool's clock
  ScheduledStep steps[MAX_STEPS_IN_FLIGHT];  // a ring
  int oldest_step, steps_in_flight;
  BatchSequence *batch_sequences;
  int32_t *batch_tokens;
  BatchOutput *batch_outputs;
  BatchSpan *batch_spans;
  int64_t waiting, preemptions, reused_tokens;
} Scheduler;

// The only call that allocates. Close it after a failure too.
bool scheduler_open(Scheduler *scheduler, const RunnerConfig *config, int chunk_rows, bool reuses,
                    Error *error);
void scheduler_close(Scheduler *scheduler);

// The sequence must fit the empty cache.
void scheduler_add(Scheduler *scheduler, Sequence *sequence);

// Plans no more rows for it. Its pages are freed once its steps have retired; if it only scores, at once.
void scheduler_stop(Scheduler *scheduler, Sequence *sequence);

// Fills `batch`, valid until the next call, and puts it in flight. NULL if there is nothing to run, or a step
// must retire first. `rows` is from max_sequences to max_rows, or to runner_token_rows beside STATES_EACH,
// and fewer than MAX_STEPS_IN_FLIGHT steps are in flight.
const ScheduledStep *scheduler_plan(Scheduler *scheduler, int rows, Batch *batch);

// Takes the oldest step out of flight. It stays readable until the next plan. Without `results`, its drafts
// count as rejected.
const ScheduledStep *scheduler_retire(Scheduler *scheduler, const TokenResult *results);

static inline int scheduler_running(const Scheduler *scheduler) {
  return scheduler->slots - scheduler->free_slot_count;
}
