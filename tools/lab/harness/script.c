// Turns a script of cases.h into batches, with random tokens, targets, seeds and pages.
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "tools/lab/harness/cases.h"

typedef struct {
  int rows, position;
  bool sampled, scored, silent;
} Item;

// The first few fit the smallest vocabulary, and the last ones lie at the edges of the GPU's slices.
static const TokenBias biases[] = {{3, 2.5F},  {0, SAMPLING_BANNED}, {1, -100}, {5, 0.25F}, {9, 3},
                                   {37, 4},    {200, 100},           {4095, 6}, {4096, 6},  {50251, 7},
                                   {151000, 7}};

static Sampling sampling_for(const OpCase *spec, int sequence, uint64_t seed) {
  static const Sampling choices[] = {
      {.top_p = 1},
      {.temperature = 0.7F, .top_p = 1},
      {.temperature = 9, .top_p = 1, .top_k = 2},
      {.temperature = 1, .top_p = 0.3F},
      {.temperature = 2, .top_p = 1, .min_p = 0.7F},
      {.temperature = 5, .top_p = 0.5F, .top_k = 6},
      {.temperature = 1.5F, .top_p = 0.9F, .top_k = 40, .min_p = 0.2F},
      {.temperature = 3, .top_p = 1, .top_k = 1},
      {.temperature = 0.4F, .top_p = 0.95F, .top_k = 1 << 20},
      {.temperature = 50, .top_p = 1e-6F},
      {.temperature = SAMPLING_MIN_TEMPERATURE, .top_p = 0.5F},
      {.temperature = 4, .top_p = 1, .min_p = 1},
      {.top_p = 0.5F, .top_k = 3},
  };
  static const float penalties[] = {1.3F, 1, 4, 0.6F, 2};
  if (spec->greedy) return (Sampling){.top_p = 1, .repetition_penalty = 1};
  Sampling sampling = choices[sequence % (spec->cuts ? COUNT_OF(choices) : 2)];
  sampling.seed = seed;
  // Only STAGE_EMBED records a sequence's tokens, and these cases start from position 0.
  const bool recorded = (spec->parts & PART_EMBED) && !strchr(spec->scripts, '@');
  sampling.repetition_penalty = recorded ? penalties[sequence % COUNT_OF(penalties)] : 1;
  static const float presences[] = {0, 2, 0, -1.5F, 0, 0.5F, 0}, frequencies[] = {0, 0, 1.75F, 2, 0, -2, 0};
  if (recorded) {
    sampling.presence_penalty = presences[sequence % COUNT_OF(presences)];
    sampling.frequency_penalty = frequencies[sequence % COUNT_OF(frequencies)];
    sampling.first_generated = sequence % 11;
  }
  for (size_t i = 0; sequence % 3 == 2 && i < COUNT_OF(biases); i++)
    sampling.bias_count += biases[i].token < spec->vocabulary;
  return sampling;
}

// From one token to nearly all. Every fifth sequence has no mask.
static void add_mask(BatchSequence *sequence, uint32_t *mask, const OpCase *spec, uint64_t *random) {
  static const int per_thousand[] = {0, 2, 100, 990};
  if (spec->values != VALUES_MASKED || sequence->slot % 5 == 4) return;
  const int share = per_thousand[random_below(random, COUNT_OF(per_thousand))];
  const int surely = 1 + random_below(random, case_sampleable(spec) - 1);  // a bias may ban token 0
  for (int token = 0; token < spec->vocabulary; token++)
    mask[token / 32] |= (uint32_t)(random_below(random, 1000) < share || token == surely) << token % 32;
  sequence->mask = mask;
  sequence->sampling.masked = 1;
}

static int read_number(const char **text) {
  char *end = NULL;
  const int number = (int)strtol(*text, &end, 10);
  *text = end;
  return number;
}

static bool accept(const char **text, char wanted) {
  *text += strspn(*text, " ");
  if (**text != wanted) return false;
  ++*text;
  return true;
}

static int read_items(Item *items, const char **text) {
  int count = 0;
  while (!strchr("|;", (*text)[strspn(*text, " ")])) {
    Item item = {.sampled = accept(text, 'c')};
    item.rows = item.sampled ? 1 : read_number(text);
    if (accept(text, '@')) item.position = read_number(text);
    item.scored = accept(text, 's');
    item.silent = accept(text, 'n');
    for (int copies = accept(text, '*') ? read_number(text) : 1; copies > 0; copies--) {
      must(count < MAX_SCRIPT_SEQUENCES,
           &(Error){.message = "a script is malformed, or has too many sequences"});
      items[count++] = item;
    }
  }
  return count;
}

static void add_rows(ScriptStep *step, const OpCase *spec, Item item, uint64_t *random) {
  Batch *batch = &step->batch;
  const int vocabulary = max_int(spec->vocabulary, 1);
  const bool has_outputs = (spec->parts & (PART_HEAD | PART_SAMPLE)) && !item.silent;
  batch->scored |= item.scored;
  for (int i = 0; i < item.rows; i++, batch->row_count++) {
    const bool last = i == item.rows - 1;
    step->tokens[batch->row_count] = item.sampled ? TOKEN_SAMPLED : random_below(random, vocabulary);
    if (!has_outputs || !(last || item.scored)) continue;
    step->outputs[batch->output_count++] = (BatchOutput){
        batch->row_count, batch->sequence_count, last ? TARGET_SAMPLE : random_below(random, vocabulary)};
  }
}

// Until assign_pages, a sequence's slot is its place in the script.
static void read_step(Script *script, const char **text, const OpCase *spec, uint64_t *random) {
  must(script->step_count < MAX_SCRIPT_STEPS, &(Error){.message = "a script has too many steps"});
  ScriptStep *step = &script->steps[script->step_count++];
  const bool detailed = accept(text, '!');
  Item items[MAX_SCRIPT_SEQUENCES];
  const int count = read_items(items, text);
  int rows = 0;
  for (int i = 0; i < count; i++) rows += items[i].rows;
  step->tokens = must_allocate(rows, sizeof *step->tokens);
  step->outputs = must_allocate(rows, sizeof *step->outputs);
  step->results = must_allocate(rows, sizeof *step->results);
  step->tops = must_allocate(rows, MAX_TOP_TOKENS * sizeof *step->tops);
  const size_t words = mask_words(spec->vocabulary);
  step->masks = must_allocate(count, words * sizeof *step->masks);
  Batch *batch = &step->batch;
  *batch = (Batch){
      .sequences = step->sequences, .tokens = step->tokens, .outputs = step->outputs, .scored = detailed};
  for (int i = 0; i < count; i++) {
    if (i >= script->sequence_count) script->starts[i] = script->ends[i] = items[i].position;
    if (items[i].rows == 0) continue;
    add_rows(step, spec, items[i], random);
    step->sequences[batch->sequence_count++] =
        (BatchSequence){.slot = i,
                        .position = script->ends[i],
                        .rows = items[i].rows,
                        .sampling = sampling_for(spec, i, sampling_mix(i)),
                        .biases = biases};
    add_mask(&step->sequences[batch->sequence_count - 1], step->masks + i * words, spec, random);
    script->ends[i] += items[i].rows;
  }
  if (detailed) {
    batch->top_count = min_int(count % 2 ? 3 : MAX_TOP_TOKENS, spec->vocabulary);
    batch->distributions = must_allocate(batch->output_count, spec->vocabulary * sizeof(float));
  }
  script->sequence_count = max_int(script->sequence_count, count);
  script->max_rows = max_int(script->max_rows, rows);
}

static void assign_pages(Script *script, uint64_t *random) {
  script->pages = 2;
  for (int i = 0; i < script->sequence_count; i++) script->pages += ceil_div(script->ends[i], PAGE_TOKENS);
  int32_t *order = script->page_order = must_allocate(script->pages, sizeof *order);
  for (int i = 0; i < script->pages; i++) {
    const int other = random_below(random, i + 1);
    order[i] = order[other];
    order[other] = i;
  }
  for (int i = 0; i < script->sequence_count; i++) {
    script->page_lists[i] = order;
    order += ceil_div(script->ends[i], PAGE_TOKENS);
    script->context = max_int(script->context, script->ends[i]);
  }
  for (ScriptStep *step = script->steps; step < script->steps + script->step_count; step++) {
    for (int i = 0; i < step->batch.sequence_count; i++) {
      BatchSequence *sequence = &step->sequences[i];
      sequence->pages = script->page_lists[sequence->slot];
      sequence->slot = script->sequence_count - 1 - sequence->slot;
    }
  }
}

Script *script_next(const char **text, const OpCase *spec) {
  *text += strspn(*text, "; ");
  if (!**text) return NULL;
  Script *script = must_allocate(1, sizeof *script);
  uint64_t random = strlen(*text);
  script->text = *text;
  script->text_length = (int)strcspn(*text, ";");
  do read_step(script, text, spec, &random);
  while (accept(text, '|'));
  assign_pages(script, &random);
  return script;
}

void script_free(Script *script) {
  for (ScriptStep *step = script->steps; step < script->steps + script->step_count; step++) {
    free(step->tokens);
    free(step->outputs);
    free(step->masks);
    free(step->results);
    free(step->tops);
    free(step->batch.distributions);
  }
  free(script->page_order);
  free(script);
}
