#include "engine/scheduler.h"

#include <stdlib.h>

#include "engine/base/memory.h"

bool scheduler_open(Scheduler *scheduler, const RunnerConfig *config, int chunk_rows, bool reuses,
                    Error *error) {
  const int slots = config->max_sequences;
  *scheduler = (Scheduler){.chunk_rows = chunk_rows, .reuses = reuses, .free_slot_count = slots};
  scheduler->queue.previous = scheduler->queue.next = &scheduler->queue;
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
  return scheduler->batch_sequences && scheduler->batch_tokens && scheduler->batch_outputs &&
         pages_open(&scheduler->pool, config->pages, reuses, error);
}

void scheduler_close(Scheduler *scheduler) {
  for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) free(scheduler->steps[i].members);
  free(scheduler->batch_sequences);
  free(scheduler->batch_tokens);
  free(scheduler->batch_outputs);
  free(scheduler->free_slots);
  pages_close(&scheduler->pool);
}

void scheduler_add(Scheduler *scheduler, Sequence *sequence) {
  sequence->next_result = sequence->first_result;
  sequence->previous = scheduler->queue.previous;
  sequence->next = &scheduler->queue;
  sequence->previous->next = sequence->next->previous = sequence;
  sequence->state = SEQUENCE_WAITING;
  scheduler->waiting++;
}

static bool is_running(const Sequence *sequence) { return sequence->state == SEQUENCE_RUNNING; }

static const int32_t *page_tokens(const Sequence *sequence, int index) {
  return sequence->tokens + (size_t)index * PAGE_TOKENS;
}

// Steps run in order, so a page can serve later steps once its last row is planned and its tokens are known.
static void index_full_pages(Scheduler *scheduler, Sequence *sequence) {
  const int full =
      scheduler->reuses ? min_int(sequence->scheduled_tokens, sequence->token_count) / PAGE_TOKENS : 0;
  for (; sequence->indexed < full; sequence->indexed++) {
    sequence->prefix = pages_index(&scheduler->pool, sequence->pages[sequence->indexed], sequence->prefix,
                                   page_tokens(sequence, sequence->indexed), scheduler->plans);
  }
}

// The last page goes first, and so is evicted first: it is of no use without the others.
static void release_pages(Scheduler *scheduler, Sequence *sequence) {
  index_full_pages(scheduler, sequence);
  while (sequence->page_count) pages_release(&scheduler->pool, sequence->pages[--sequence->page_count]);
  sequence->scheduled_tokens = sequence->indexed = 0;
  sequence->prefix = EMPTY_PREFIX;
}

// Holds the indexed pages that it starts with, short of the first row that owes a result. False if the step
// being planned fills one of them: a step's wait then saves computing it twice.
static bool reuse_pages(Scheduler *scheduler, Sequence *sequence) {
  PagePool *pool = &scheduler->pool;
  const int most = scheduler->reuses ? (sequence->next_result - 1) / PAGE_TOKENS : 0;
  while (sequence->page_count < most) {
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

// `growing` counts running sequences that may need more pages. One page stays free for each, this one
// included, as otherwise a full cache would admit a sequence only to preempt it.
static bool admit(Scheduler *scheduler, Sequence *sequence, int *growing) {
  if (scheduler->free_slot_count == 0) return false;
  const int pages = ceil_div(min_int(sequence->token_count, sequence->rows), PAGE_TOKENS);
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
  while (sequence->page_count < pages) sequence->pages[sequence->page_count++] = pages_take(&scheduler->pool);
  sequence->slot = scheduler->free_slots[--scheduler->free_slot_count];
  sequence->state = SEQUENCE_RUNNING;
  scheduler->waiting--;
  return true;
}

// A slot holds only the last sampled token, and steps run in order, so it never waits for a step to retire.
static void free_slot(Scheduler *scheduler, const Sequence *sequence) {
  scheduler->free_slots[scheduler->free_slot_count++] = sequence->slot;
}

// It keeps its place in the queue, which makes it the first of those that wait.
static void preempt_newest(Scheduler *scheduler) {
  Sequence *newest = scheduler->queue.next;
  while (is_running(newest->next)) newest = newest->next;
  release_pages(scheduler, newest);
  free_slot(scheduler, newest);
  newest->state = SEQUENCE_PREEMPTED;
  scheduler->waiting++;
  scheduler->preemptions++;
}

// Gives every running sequence a page for its next row. False if steps must retire first: they may free
// pages, and they hold tokens that a preempted sequence needs.
static bool grow_sequences(Scheduler *scheduler) {
  for (Sequence *sequence = scheduler->queue.next; is_running(sequence); sequence = sequence->next) {
    if (sequence->scheduled_tokens / PAGE_TOKENS < sequence->page_count) continue;
    if (scheduler->pool.free == 0 && scheduler->steps_in_flight) return false;
    while (scheduler->pool.free == 0 && is_running(sequence)) preempt_newest(scheduler);
    if (is_running(sequence)) sequence->pages[sequence->page_count++] = pages_take(&scheduler->pool);
  }
  return true;
}

// Steps run in order, so a sequence that samples no token can pass its pages to the very next step. A page
// for each short text in every step in flight would otherwise keep steps small.
static void release_pages_if_done(Scheduler *scheduler, Sequence *sequence) {
  const bool only_scores = sequence->rows < sequence->prompt_count;
  if (sequence->state == SEQUENCE_STOPPED && (only_scores || !sequence->steps_in_flight))
    release_pages(scheduler, sequence);
}

void scheduler_stop(Scheduler *scheduler, Sequence *sequence) {
  if (sequence->state == SEQUENCE_STOPPED) return;
  sequence->previous->next = sequence->next;
  sequence->next->previous = sequence->previous;
  if (is_running(sequence)) {
    free_slot(scheduler, sequence);
  } else {
    scheduler->waiting--;
  }
  sequence->state = SEQUENCE_STOPPED;
  release_pages_if_done(scheduler, sequence);
}

static bool is_decoding(const Sequence *sequence) {
  return sequence->scheduled_tokens >= sequence->known_tokens;
}

static void add_rows(Scheduler *scheduler, ScheduledStep *step, Batch *batch, Sequence *sequence, int rows) {
  const int index = batch->sequence_count++, first_output = batch->output_count;
  // Its position settles a row's biases, so they are right however far ahead the step is planned.
  const bool is_early = sequence->scheduled_tokens + rows < sequence->min_length;
  const Biases biases = is_early ? sequence->early_biases : sequence->biases;
  scheduler->batch_sequences[index] = (BatchSequence){.slot = sequence->slot,
                                                      .position = sequence->scheduled_tokens,
                                                      .rows = rows,
                                                      .pages = sequence->pages,
                                                      .sampling = sequence->sampling,
                                                      .biases = biases.items};
  scheduler->batch_sequences[index].sampling.bias_count = biases.count;
  for (int position = sequence->scheduled_tokens; position < sequence->scheduled_tokens + rows; position++) {
    const int row = batch->row_count++, next = position + 1;
    scheduler->batch_tokens[row] =
        position < sequence->known_tokens ? sequence->tokens[position] : TOKEN_SAMPLED;
    if (next < sequence->next_result) continue;
    sequence->next_result++;
    const int32_t target = next < sequence->prompt_count ? sequence->tokens[next] : TARGET_SAMPLE;
    scheduler->batch_outputs[batch->output_count++] = (BatchOutput){row, index, target};
  }
  sequence->scheduled_tokens += rows;
  sequence->steps_in_flight++;
  index_full_pages(scheduler, sequence);
  step->members[step->member_count++] = (StepMember){sequence, batch->output_count - first_output};
  if (batch->output_count == first_output) return;
  step->first_token |= sequence->scheduled_tokens == sequence->prompt_count;
  batch->scored |= sequence->scored;
  step->distributions |= sequence->distributions;
  batch->top_count = step->top_count = max_int(step->top_count, sequence->top_count);
}

const ScheduledStep *scheduler_plan(Scheduler *scheduler, int rows, Batch *batch) {
  if (!grow_sequences(scheduler)) return NULL;
  scheduler->plans++;
  Sequence *const head = &scheduler->queue;
  ScheduledStep *step =
      &scheduler->steps[(scheduler->oldest_step + scheduler->steps_in_flight) % MAX_STEPS_IN_FLIGHT];
  *step = (ScheduledStep){.members = step->members};
  *batch = (Batch){.sequences = scheduler->batch_sequences,
                   .tokens = scheduler->batch_tokens,
                   .outputs = scheduler->batch_outputs};

  // Every decode gets its row, and prompts share the rest in order of arrival.
  int spare = rows, growing = 0;
  for (const Sequence *sequence = head->next; is_running(sequence); sequence = sequence->next) {
    spare -= is_decoding(sequence);
    growing += sequence->page_count < sequence_pages(sequence);
  }
  for (Sequence *sequence = head->next; sequence != head; sequence = sequence->next) {
    if (!is_running(sequence) && (spare == 0 || !admit(scheduler, sequence, &growing))) break;
    if (is_decoding(sequence)) {
      add_rows(scheduler, step, batch, sequence, 1);
    } else if (spare > 0) {
      const int left = min_int(sequence->known_tokens, sequence->rows) - sequence->scheduled_tokens;
      const int chunk = min_int(left, min_int(spare, scheduler->chunk_rows));
      add_rows(scheduler, step, batch, sequence, chunk);
      spare -= chunk;
    }
  }
  if (step->member_count == 0) return NULL;

  for (int i = 0; i < step->member_count; i++) {
    Sequence *sequence = step->members[i].sequence;
    if (sequence->scheduled_tokens == sequence->rows) scheduler_stop(scheduler, sequence);
  }
  scheduler->steps_in_flight++;
  return step;
}

const ScheduledStep *scheduler_retire(Scheduler *scheduler) {
  const ScheduledStep *step = &scheduler->steps[scheduler->oldest_step];
  scheduler->oldest_step = (scheduler->oldest_step + 1) % MAX_STEPS_IN_FLIGHT;
  scheduler->steps_in_flight--;
  for (int i = 0; i < step->member_count; i++) {
    step->members[i].sequence->steps_in_flight--;
    release_pages_if_done(scheduler, step->members[i].sequence);
  }
  return step;
}
