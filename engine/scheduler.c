#include "engine/scheduler.h"

#include <stdlib.h>

#include "engine/base/memory.h"

// Hands out 0 first.
static bool free_list_open(FreeList *list, int count, Error *error) {
  list->numbers = allocate(count, sizeof *list->numbers, error);
  if (!list->numbers) return false;
  for (list->count = 0; list->count < count; list->count++)
    list->numbers[list->count] = count - 1 - list->count;
  return true;
}

static int32_t take(FreeList *list) { return list->numbers[--list->count]; }
static void give(FreeList *list, int32_t number) { list->numbers[list->count++] = number; }

bool scheduler_open(Scheduler *scheduler, const RunnerConfig *config, int chunk_rows, Error *error) {
  *scheduler = (Scheduler){.chunk_rows = chunk_rows};
  scheduler->queue.previous = scheduler->queue.next = &scheduler->queue;
  for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
    scheduler->steps[i].members = allocate(config->max_sequences, sizeof(StepMember), error);
    if (!scheduler->steps[i].members) return false;
  }
  scheduler->batch_sequences = allocate(config->max_sequences, sizeof(BatchSequence), error);
  scheduler->batch_tokens = allocate(config->max_rows, sizeof(int32_t), error);
  scheduler->batch_outputs = allocate(config->max_rows, sizeof(BatchOutput), error);
  return scheduler->batch_sequences && scheduler->batch_tokens && scheduler->batch_outputs &&
         free_list_open(&scheduler->slots, config->max_sequences, error) &&
         free_list_open(&scheduler->pages, config->pages, error);
}

void scheduler_close(Scheduler *scheduler) {
  for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) free(scheduler->steps[i].members);
  free(scheduler->batch_sequences);
  free(scheduler->batch_tokens);
  free(scheduler->batch_outputs);
  free(scheduler->slots.numbers);
  free(scheduler->pages.numbers);
}

void scheduler_add(Scheduler *scheduler, Sequence *sequence) {
  sequence->previous = scheduler->queue.previous;
  sequence->next = &scheduler->queue;
  sequence->previous->next = sequence->next->previous = sequence;
  scheduler->waiting++;
}

bool scheduler_has_waiting(const Scheduler *scheduler) {
  const Sequence *last = scheduler->queue.previous;
  return last != &scheduler->queue && !last->admitted;
}

static bool admit(Scheduler *scheduler, Sequence *sequence) {
  const int pages = sequence_pages(sequence);
  if (scheduler->slots.count == 0 || scheduler->pages.count < pages) return false;
  sequence->slot = take(&scheduler->slots);
  for (int i = 0; i < pages; i++) sequence->pages[i] = take(&scheduler->pages);
  sequence->admitted = true;
  scheduler->waiting--;
  return true;
}

// Steps run in order, so a sequence that chooses no token can pass its pages to the very next step. A page
// for each short text in every step in flight would otherwise keep steps small.
static void free_pages_if_done(Scheduler *scheduler, Sequence *sequence) {
  const bool only_scores = sequence->rows < sequence->prompt_count;
  if (!sequence->admitted || sequence->next || (sequence->steps_in_flight && !only_scores)) return;
  sequence->admitted = false;
  for (int i = sequence_pages(sequence) - 1; i >= 0; i--) give(&scheduler->pages, sequence->pages[i]);
}

void scheduler_stop(Scheduler *scheduler, Sequence *sequence) {
  if (!sequence->next) return;
  sequence->previous->next = sequence->next;
  sequence->next->previous = sequence->previous;
  sequence->previous = sequence->next = NULL;
  // A slot holds only the last chosen token, and steps run in order, so it need not wait as the pages do.
  scheduler->waiting -= !sequence->admitted;
  if (sequence->admitted) give(&scheduler->slots, sequence->slot);
  free_pages_if_done(scheduler, sequence);
}

static bool is_decoding(const Sequence *sequence) { return sequence->planned >= sequence->prompt_count; }

static void add_rows(Scheduler *scheduler, Step *step, Batch *batch, Sequence *sequence, int rows) {
  const int index = batch->sequence_count++, first_output = batch->output_count;
  scheduler->batch_sequences[index] = (BatchSequence){.slot = sequence->slot,
                                                      .position = sequence->planned,
                                                      .rows = rows,
                                                      .pages = sequence->pages,
                                                      .sampling = sequence->sampling};
  for (int position = sequence->planned; position < sequence->planned + rows; position++) {
    const int row = batch->row_count++, next = position + 1;
    scheduler->batch_tokens[row] =
        position < sequence->prompt_count ? sequence->prompt[position] : TOKEN_CHOSEN;
    if (next < sequence->first_result) continue;
    const int32_t target = next < sequence->prompt_count ? sequence->prompt[next] : TARGET_CHOOSE;
    scheduler->batch_outputs[batch->output_count++] = (BatchOutput){row, index, target};
  }
  sequence->planned += rows;
  sequence->steps_in_flight++;
  step->members[step->member_count++] = (StepMember){sequence, batch->output_count - first_output};
  step->first_token |= sequence->planned == sequence->prompt_count;
  if (batch->output_count == first_output) return;
  batch->scored |= sequence->scored;
  step->distributions |= sequence->distributions;
  batch->top_count = step->top_count = max_int(step->top_count, sequence->top_count);
}

const Step *scheduler_plan(Scheduler *scheduler, int rows, Batch *batch) {
  Sequence *const head = &scheduler->queue;
  Step *step = &scheduler->steps[(scheduler->oldest_step + scheduler->steps_in_flight) % MAX_STEPS_IN_FLIGHT];
  *step = (Step){.members = step->members};
  *batch = (Batch){.sequences = scheduler->batch_sequences,
                   .tokens = scheduler->batch_tokens,
                   .outputs = scheduler->batch_outputs};

  // Every decode gets its row, and prompts share the rest in order of arrival.
  int spare = rows;
  for (const Sequence *sequence = head->next; sequence->admitted; sequence = sequence->next) {
    spare -= is_decoding(sequence);
  }
  for (Sequence *sequence = head->next; sequence != head; sequence = sequence->next) {
    if (!sequence->admitted && (spare == 0 || !admit(scheduler, sequence))) break;
    if (is_decoding(sequence)) {
      add_rows(scheduler, step, batch, sequence, 1);
    } else if (spare > 0) {
      const int left = min_int(sequence->prompt_count, sequence->rows) - sequence->planned;
      const int chunk = min_int(left, min_int(spare, scheduler->chunk_rows));
      add_rows(scheduler, step, batch, sequence, chunk);
      spare -= chunk;
    }
  }
  if (step->member_count == 0) return NULL;

  for (int i = 0; i < step->member_count; i++) {
    Sequence *sequence = step->members[i].sequence;
    if (sequence->planned == sequence->rows) scheduler_stop(scheduler, sequence);
  }
  scheduler->steps_in_flight++;
  return step;
}

const Step *scheduler_retire(Scheduler *scheduler) {
  const Step *step = &scheduler->steps[scheduler->oldest_step];
  scheduler->oldest_step = (scheduler->oldest_step + 1) % MAX_STEPS_IN_FLIGHT;
  scheduler->steps_in_flight--;
  for (int i = 0; i < step->member_count; i++) {
    step->members[i].sequence->steps_in_flight--;
    free_pages_if_done(scheduler, step->members[i].sequence);
  }
  return step;
}
