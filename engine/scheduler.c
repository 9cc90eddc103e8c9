#include "engine/scheduler.h"

#include <stddef.h>
#include <stdlib.h>

#include "engine/base/memory.h"

bool scheduler_open(Scheduler *scheduler, const RunnerConfig *config, int chunk_rows, bool reuses,
                    Error *error) {
  const int slots = config->max_sequences;
  *scheduler =
      (Scheduler){.chunk_rows = chunk_rows, .reuses = reuses, .slots = slots, .free_slot_count = slots};
  scheduler->queue.previous = scheduler->queue.next = &scheduler->queue;
  fairness_open(&scheduler->fairness, config->max_rows);
  for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
    scheduler->steps[i].members = allocate(slots, sizeof(StepMember), error);
    if (!scheduler->steps[i].members) return false;
  }
  scheduler->free_slots = allocate(slots, sizeof(int32_t), error);
  if (!scheduler->free_slots) return false;
  for (int i = 0; i < slots; i++) scheduler->free_slots[i] = slots - 1 - i;
  scheduler->batch_sequences = allocate(slots, sizeof(BatchSequence), error);
  scheduler->batch_tokens = allocate(config->max_rows, sizeof(int32_t), error);
  scheduler->batch_outputs = allocate(config->max_rows, sizeof(BatchOutput), error);
  scheduler->batch_spans = allocate(runner_token_rows(config), sizeof(BatchSpan), error);
  return scheduler->batch_sequences && scheduler->batch_tokens && scheduler->batch_outputs &&
         scheduler->batch_spans && pages_open(&scheduler->pool, config->pages, error);
}

void scheduler_close(Scheduler *scheduler) {
  for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) free(scheduler->steps[i].members);
  free(scheduler->batch_sequences);
  free(scheduler->batch_tokens);
  free(scheduler->batch_outputs);
  free(scheduler->batch_spans);
  free(scheduler->free_slots);
  pages_close(&scheduler->pool);
}

static void link_before(Sequence *sequence, Sequence *next) {
  sequence->previous = next->previous;
  sequence->next = next;
  sequence->previous->next = next->previous = sequence;
}

static void unlink_sequence(Sequence *sequence) {
  sequence->previous->next = sequence->next;
  sequence->next->previous = sequence->previous;
}

static void start_waiting(Scheduler *scheduler, Sequence *sequence, SequenceState state) {
  sequence->state = state;
  scheduler->waiting++;
  fairness_add(&scheduler->fairness, &sequence->claim);
}

static void stop_waiting(Scheduler *scheduler, Sequence *sequence) {
  scheduler->waiting--;
  fairness_remove(&scheduler->fairness, &sequence->claim);
}

void scheduler_add(Scheduler *scheduler, Sequence *sequence) {
  sequence->next_result = sequence->first_result;
  if (sequence->is_private || !scheduler->reuses) sequence->root = pages_new_prefix(&scheduler->pool);
  sequence->prefix = sequence->root;
  sequence->claim =
      claim_of(sequence->prompt_count, sequence->rows + 1 - sequence->prompt_count, sequence->job_tokens);
  link_before(sequence, &scheduler->queue);
  start_waiting(scheduler, sequence, SEQUENCE_WAITING);
}

static bool is_running(const Sequence *sequence) { return sequence->state == SEQUENCE_RUNNING; }
static bool shares_pages(const Sequence *sequence) { return sequence->root == EMPTY_PREFIX; }

// Of a running sequence: those that are known, and that no step has been given.
static int prompt_rows_left(const Sequence *sequence) {
  return max_int(min_int(sequence->known_tokens, sequence->rows) - sequence->scheduled_tokens, 0);
}

static const int32_t *page_tokens(const Sequence *sequence, int index) {
  return sequence->tokens + (size_t)index * PAGE_TOKENS;
}

// Steps run in order, so a page can serve later steps once its last row is planned and its tokens are known.
// `plan` is the one that fills the pages, or 0 for an earlier one.
static void index_full_pages(Scheduler *scheduler, Sequence *sequence, uint64_t plan) {
  const int full = min_int(sequence->scheduled_tokens, sequence->token_count) / PAGE_TOKENS;
  for (; sequence->indexed < full; sequence->indexed++) {
    sequence->prefix = pages_index(&scheduler->pool, sequence->pages[sequence->indexed], sequence->prefix,
                                   page_tokens(sequence, sequence->indexed), plan);
  }
}

// The last page goes first, and so is evicted first: it is of no use without the others.
static void release_pages(Scheduler *scheduler, Sequence *sequence) {
  if (shares_pages(sequence)) index_full_pages(scheduler, sequence, 0);
  while (sequence->page_count) pages_release(&scheduler->pool, sequence->pages[--sequence->page_count]);
  sequence->scheduled_tokens = sequence->indexed = 0;
  sequence->prefix = sequence->root;
}

// Holds the indexed pages that it starts with, short of the first row that owes a result. False if the step
// being planned fills one of them: a step's wait then saves computing it twice.
static bool reuse_pages(Scheduler *scheduler, Sequence *sequence) {
  PagePool *pool = &scheduler->pool;
  const int reusable = shares_pages(sequence) ? sequence->next_result - 1 : sequence->furthest;
  while (sequence->page_count < reusable / PAGE_TOKENS) {
    const int32_t page = pages_find(pool, sequence->prefix, page_tokens(sequence, sequence->page_count));
    if (page == NO_PAGE) break;
    if (pool->pages[page].indexed_at == scheduler->plans) return false;
    pages_hold(pool, page);
    sequence->pages[sequence->page_count++] = page;
    sequence->indexed = sequence->page_count;
    sequence->prefix = pool->pages[page].prefix;
  }
  return true;
}

// A preempted sequence leaves its unfinished page in the index, under its tokens and then ids that no text
// has. False unless the indexed pages lead up to such a page.
static bool name_partial_page(int32_t tokens[PAGE_TOKENS], const Sequence *sequence) {
  const int count = sequence->furthest - sequence->indexed * PAGE_TOKENS;
  if (count <= 0 || count >= PAGE_TOKENS) return false;
  for (int i = 0; i < PAGE_TOKENS; i++)
    tokens[i] = i < count ? page_tokens(sequence, sequence->indexed)[i] : -1;
  return true;
}

static void reuse_partial_page(Scheduler *scheduler, Sequence *sequence) {
  int32_t tokens[PAGE_TOKENS];
  if (!name_partial_page(tokens, sequence)) return;
  const int32_t page = pages_find(&scheduler->pool, sequence->prefix, tokens);
  if (page == NO_PAGE) return;
  pages_take_back(&scheduler->pool, page);
  sequence->pages[sequence->page_count++] = page;
  sequence->scheduled_tokens = sequence->furthest;
}

static int pages_to_start(const Sequence *sequence) {
  return ceil_div(min_int(sequence->token_count, sequence->rows), PAGE_TOKENS);
}

// `growing` counts running sequences that may need more pages. One page stays free for each, this one
// included, as otherwise a full cache would admit a sequence only to preempt it.
static bool admit(Scheduler *scheduler, Sequence *sequence, int *growing) {
  if (scheduler->free_slot_count == 0) return false;
  const int pages = pages_to_start(sequence);
  const int headroom = *growing + (pages < sequence_pages(sequence));
  if (!reuse_pages(scheduler, sequence) || scheduler->pool.free < pages - sequence->page_count + headroom) {
    release_pages(scheduler, sequence);
    return false;
  }
  *growing = headroom;
  sequence->known_tokens = sequence->token_count;
  sequence->scheduled_tokens = sequence->page_count * PAGE_TOKENS;
  if (sequence->state == SEQUENCE_WAITING) {
    sequence->reused = sequence->scheduled_tokens;
    scheduler->reused_tokens += sequence->reused;
  }
  reuse_partial_page(scheduler, sequence);
  while (sequence->page_count < pages) sequence->pages[sequence->page_count++] = pages_take(&scheduler->pool);
  sequence->slot = scheduler->free_slots[--scheduler->free_slot_count];
  sequence->state = SEQUENCE_RUNNING;
  stop_waiting(scheduler, sequence);
  return true;
}

// A slot holds only the last sampled token, and steps run in order, so it never waits for a step to retire.
static void free_slot(Scheduler *scheduler, const Sequence *sequence) {
  scheduler->free_slots[scheduler->free_slot_count++] = sequence->slot;
}

// Or the queue's head.
static Sequence *first_waiting(Scheduler *scheduler) {
  Sequence *sequence = scheduler->queue.next;
  while (is_running(sequence)) sequence = sequence->next;
  return sequence;
}

// It becomes the first of those that wait. No step may be in flight.
static void preempt(Scheduler *scheduler, Sequence *sequence) {
  int32_t tokens[PAGE_TOKENS];
  index_full_pages(scheduler, sequence, 0);
  if (sequence->scheduled_tokens == sequence->furthest && name_partial_page(tokens, sequence))
    pages_index(&scheduler->pool, sequence->pages[sequence->indexed], sequence->prefix, tokens, 0);
  release_pages(scheduler, sequence);
  free_slot(scheduler, sequence);
  unlink_sequence(sequence);
  link_before(sequence, first_waiting(scheduler));
  start_waiting(scheduler, sequence, SEQUENCE_PREEMPTED);
  scheduler->preemptions++;
}

// Gives every running sequence a page for its next row. False if steps must retire first: they may free
// pages, and they hold tokens that a preempted sequence needs.
static bool grow_sequences(Scheduler *scheduler) {
  for (Sequence *sequence = scheduler->queue.next; is_running(sequence); sequence = sequence->next) {
    if (min_int(sequence->scheduled_tokens, sequence->rows - 1) / PAGE_TOKENS < sequence->page_count)
      continue;
    if (scheduler->pool.free == 0 && scheduler->steps_in_flight) return false;
    while (scheduler->pool.free == 0 && is_running(sequence))
      preempt(scheduler, first_waiting(scheduler)->previous);
    if (is_running(sequence)) sequence->pages[sequence->page_count++] = pages_take(&scheduler->pool);
  }
  return true;
}

// The first sequence that `small` may go ahead of, among those that run and the next to start. NULL if there
// is none, or if the prompts before that one leave it too few of the step's `rows`.
static Sequence *place_ahead(Scheduler *scheduler, const Sequence *small, int rows) {
  for (Sequence *other = scheduler->queue.next; rows > 0; other = other->next) {
    const bool has_prompt = !is_running(other) || prompt_rows_left(other);
    if (claim_displaces(&small->claim, &other->claim) ||
        (has_prompt && claim_precedes(&small->claim, &other->claim)))
      return other;
    if (!is_running(other)) break;
    rows -= prompt_rows_left(other);
  }
  return NULL;
}

// The last running sequence that `small` may displace. NULL unless all such together would make room for it.
static Sequence *find_victim(Scheduler *scheduler, const Sequence *small) {
  const PagePool *pool = &scheduler->pool;
  int missing = min_int(pages_to_start(small) + 1, sequence_pages(small)) - pool->free;
  Sequence *victim = NULL;
  for (Sequence *other = scheduler->queue.next; is_running(other); other = other->next) {
    if (!claim_displaces(&small->claim, &other->claim)) continue;
    victim = other;
    for (int i = 0; missing > 0 && i < other->page_count; i++)
      missing -= pool->pages[other->pages[i]].holders == 1;
  }
  return missing > 0 ? NULL : victim;
}

// Starts small jobs' sequences out of turn. False if steps must retire first, as for any preemption.
static bool admit_small_sequences(Scheduler *scheduler, int rows) {
  for (Claim *claim = NULL; (claim = fairness_next(&scheduler->fairness));) {
    Sequence *small = (Sequence *)((char *)claim - offsetof(Sequence, claim));
    Sequence *place = place_ahead(scheduler, small, rows / 2);
    if (!place) break;
    int growing = 0;  // the others' growth preempts the queue's last, which this one will not be
    if (admit(scheduler, small, &growing)) {
      unlink_sequence(small);
      link_before(small, place);
      fairness_charge(&scheduler->fairness, claim);
      continue;
    }
    Sequence *victim = find_victim(scheduler, small);
    if (!victim) break;
    if (scheduler->steps_in_flight) return false;
    preempt(scheduler, victim);
  }
  return true;
}

// Steps run in order, so a sequence that samples no token can pass its pages to the very next step. A page
// for each short text in every step in flight would otherwise keep steps small.
static void release_pages_if_done(Scheduler *scheduler, Sequence *sequence) {
  const bool samples = sequence->rows >= sequence->prompt_count && !sequence->states;
  if (sequence->state == SEQUENCE_STOPPED && (!samples || !sequence->steps_in_flight))
    release_pages(scheduler, sequence);
}

void scheduler_stop(Scheduler *scheduler, Sequence *sequence) {
  if (sequence->state == SEQUENCE_STOPPED) return;
  unlink_sequence(sequence);
  if (is_running(sequence)) {
    free_slot(scheduler, sequence);
  } else {
    stop_waiting(scheduler, sequence);
  }
  sequence->state = SEQUENCE_STOPPED;
  release_pages_if_done(scheduler, sequence);
}

static bool is_decoding(const Sequence *sequence) {
  return sequence->scheduled_tokens >= sequence->known_tokens;
}

// The most rows that a decoding sequence may have in the next step. A step's rows share their biases, so
// wherever its unverified drafts leave it, they must lie on one side of min_length.
static int decode_room(const Sequence *sequence) {
  if (sequence->mask && sequence->scheduled_tokens >= sequence->token_count) return 0;
  const bool may_be_early = sequence->scheduled_tokens - sequence->unverified + 1 < sequence->min_length;
  return (may_be_early ? sequence->min_length - 1 : sequence->rows) - sequence->scheduled_tokens;
}

static int wanted_drafts(const Sequence *sequence) {
  return max_int(min_int(sequence->draft_count, decode_room(sequence) - 1), 0);
}

// Of the step's `spare` rows. Drafts leave half of them to any prompts.
static int rows_for_drafts(const Scheduler *scheduler, int spare) {
  int wanted = 0, decodes = 0;
  bool has_prompts = scheduler->waiting > 0;
  for (const Sequence *sequence = scheduler->queue.next; is_running(sequence); sequence = sequence->next) {
    has_prompts |= !is_decoding(sequence);
    if (!is_decoding(sequence) || decode_room(sequence) == 0) continue;
    wanted += wanted_drafts(sequence);
    decodes++;
  }
  if (wanted < (decodes - 1) * scheduler->drafts_per_neighbour) return 0;
  return min_int(min_int(wanted, MAX_STEP_DRAFTS), has_prompts ? spare / 2 : spare);
}

// Up to `most` drafts, and their pages. They get a new page only if that leaves one for each other sequence
// that is `growing`.
static int take_drafts(Scheduler *scheduler, Sequence *sequence, int most, int growing) {
  const int drafts = min_int(wanted_drafts(sequence), most);
  const int room = sequence->page_count * PAGE_TOKENS - sequence->scheduled_tokens - 1;
  if (drafts <= room) return drafts;
  if (scheduler->pool.free < growing) return room;
  sequence->pages[sequence->page_count++] = pages_take(&scheduler->pool);
  return drafts;
}

static int32_t token_of_row(const Sequence *sequence, int position, int draft) {
  if (draft == 0) return position < sequence->known_tokens ? sequence->tokens[position] : TOKEN_SAMPLED;
  return sequence->steps_in_flight ? TOKEN_LOOKUP : sequence->drafts[draft - 1];
}

// Asks for the hidden states of the batch's last `count` rows.
static void add_spans(Scheduler *scheduler, StepMember *member, Batch *batch, int count) {
  member->span_rows = member->sequence->states == STATES_EACH ? 1 : count;
  for (int row = batch->row_count - count; row < batch->row_count; row += member->span_rows, member->spans++)
    scheduler->batch_spans[batch->span_count++] = (BatchSpan){row, member->span_rows};
}

static void add_rows(Scheduler *scheduler, ScheduledStep *step, Batch *batch, Sequence *sequence, int rows) {
  const int index = batch->sequence_count++, first_output = batch->output_count;
  const int first_result = sequence->next_result, drafts = is_decoding(sequence) ? rows - 1 : 0;
  // Its position settles a row's biases, so they are right however far ahead the step is planned.
  const bool is_early = sequence->scheduled_tokens + rows < sequence->min_length;
  const Biases biases = is_early ? sequence->early_biases : sequence->biases;
  scheduler->batch_sequences[index] = (BatchSequence){.slot = sequence->slot,
                                                      .position = sequence->scheduled_tokens,
                                                      .rows = rows,
                                                      .drafts = drafts,
                                                      .follows = sequence->unverified > 0,
                                                      .pages = sequence->pages,
                                                      .sampling = sequence->sampling,
                                                      .biases = biases.items,
                                                      .mask = sequence->mask};
  scheduler->batch_sequences[index].sampling.bias_count = (int16_t)biases.count;
  scheduler->batch_sequences[index].sampling.masked = sequence->mask != NULL;
  for (int position = sequence->scheduled_tokens; position < sequence->scheduled_tokens + rows; position++) {
    const int row = batch->row_count++, next = position + 1;
    scheduler->batch_tokens[row] =
        token_of_row(sequence, position, drafts ? position - sequence->scheduled_tokens : 0);
    if (next < sequence->next_result) continue;
    sequence->next_result++;
    if (sequence->states) continue;
    const int32_t target = next < sequence->prompt_count ? sequence->tokens[next] : TARGET_SAMPLE;
    scheduler->batch_outputs[batch->output_count++] = (BatchOutput){row, index, target};
  }
  sequence->scheduled_tokens += rows;
  sequence->unverified += drafts;
  const int new_rows = min_int(rows, max_int(sequence->scheduled_tokens - sequence->furthest, 0));
  fairness_earn(&scheduler->fairness, &sequence->claim, new_rows);
  sequence->furthest = max_int(sequence->furthest, sequence->scheduled_tokens);
  sequence->steps_in_flight++;
  if (shares_pages(sequence)) index_full_pages(scheduler, sequence, scheduler->plans);
  StepMember *member = &step->members[step->member_count++];
  *member =
      (StepMember){.sequence = sequence, .outputs = batch->output_count - first_output, .drafts = drafts};
  if (sequence->states) add_spans(scheduler, member, batch, sequence->next_result - first_result);
  if (batch->output_count == first_output) return;
  step->first_token |= sequence->scheduled_tokens == sequence->prompt_count;
  batch->scored |= sequence->scored;
  step->distributions |= sequence->distributions;
  batch->top_count = step->top_count = max_int(step->top_count, sequence->top_count);
}

const ScheduledStep *scheduler_plan(Scheduler *scheduler, int rows, Batch *batch) {
  if (!grow_sequences(scheduler)) return NULL;
  scheduler->plans++;
  if (!admit_small_sequences(scheduler, rows)) return NULL;
  Sequence *const head = &scheduler->queue;
  ScheduledStep *step =
      &scheduler->steps[(scheduler->oldest_step + scheduler->steps_in_flight) % MAX_STEPS_IN_FLIGHT];
  *step = (ScheduledStep){.members = step->members};
  *batch = (Batch){.sequences = scheduler->batch_sequences,
                   .tokens = scheduler->batch_tokens,
                   .outputs = scheduler->batch_outputs,
                   .spans = scheduler->batch_spans};

  // Every decode gets its row, and prompts share the rest in the queue's order.
  int spare = rows, growing = 0;
  for (const Sequence *sequence = head->next; is_running(sequence); sequence = sequence->next) {
    spare -= is_decoding(sequence);
    growing += sequence->page_count < sequence_pages(sequence);
  }
  int draft_rows = rows_for_drafts(scheduler, spare);
  spare -= draft_rows;
  for (Sequence *sequence = head->next; sequence != head; sequence = sequence->next) {
    if (!is_running(sequence) && (spare == 0 || !admit(scheduler, sequence, &growing))) break;
    if (is_decoding(sequence)) {
      if (decode_room(sequence) == 0) continue;
      const int drafts = take_drafts(scheduler, sequence, draft_rows, growing);
      add_rows(scheduler, step, batch, sequence, 1 + drafts);
      draft_rows -= drafts;
    } else if (spare > 0) {
      const int chunk = min_int(prompt_rows_left(sequence), min_int(spare, scheduler->chunk_rows));
      add_rows(scheduler, step, batch, sequence, chunk);
      spare -= chunk;
    }
  }
  if (step->member_count == 0) return NULL;
  if (spare > 0 && !scheduler->waiting) fairness_reset(&scheduler->fairness);

  for (int i = 0; i < step->member_count; i++) {
    Sequence *sequence = step->members[i].sequence;
    if (sequence->scheduled_tokens == sequence->rows && !sequence->unverified)
      scheduler_stop(scheduler, sequence);
  }
  scheduler->steps_in_flight++;
  return step;
}

// Takes back the rows that were rejected.
static void verify_drafts(Sequence *sequence, int drafts, const TokenResult *results) {
  int rejected = 0;
  for (int i = 1; i <= drafts; i++) rejected += !results || results[i].token == TOKEN_REJECTED;
  sequence->unverified -= drafts;
  sequence->scheduled_tokens -= rejected;
  sequence->furthest -= rejected;
  sequence->next_result -= rejected;
}

const ScheduledStep *scheduler_retire(Scheduler *scheduler, const TokenResult *results) {
  const ScheduledStep *step = &scheduler->steps[scheduler->oldest_step];
  scheduler->oldest_step = (scheduler->oldest_step + 1) % MAX_STEPS_IN_FLIGHT;
  scheduler->steps_in_flight--;
  for (int i = 0; i < step->member_count; i++) {
    const StepMember *member = &step->members[i];
    verify_drafts(member->sequence, member->drafts, results);
    if (results) results += member->outputs;
    member->sequence->steps_in_flight--;
    release_pages_if_done(scheduler, member->sequence);
  }
  return step;
}
