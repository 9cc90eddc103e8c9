#include "tests/unit/engine/fake.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "kernels/lookup.h"

enum { SEQUENCE_PAGES = FAKE_CONTEXT / PAGE_TOKENS };

// A copy of a batch, run only when it is collected.
typedef struct {
  Batch batch;
  BatchSequence sequences[FAKE_MAX_SEQUENCES];
  int32_t pages[FAKE_MAX_SEQUENCES][SEQUENCE_PAGES];
  int32_t *tokens;
  BatchOutput *outputs;
} QueuedStep;

typedef struct {
  int32_t tokens[PAGE_TOKENS];
  const int32_t *owner;  // the page table that named it last
  int last_step;
  int last_write, last_choice;  // the last steps that wrote to it, and that chose a token from it
} Page;

typedef struct {
  Runner runner;
  Fake *fake;
  QueuedStep steps[MAX_STEPS_IN_FLIGHT];
  Page *pages;
  int32_t chosen[FAKE_MAX_SEQUENCES];
  int next_positions[FAKE_MAX_SEQUENCES];  // -1 where a sequence may not follow
} FakeRunner;

static uint64_t hash_ids(const int32_t *ids, int count) {
  uint64_t hash = 1;
  for (int i = 0; i < count; i++) hash = sampling_mix(hash + (uint64_t)ids[i]);
  return hash;
}

int fake_period;

int32_t fake_choice(const int32_t *ids, int count) {
  const uint64_t hash = hash_ids(ids, count);
  const bool repeats = fake_period > 0 && count >= fake_period && (hash >> 32) % 16 != 0;
  return repeats ? ids[count - fake_period] : (int32_t)(hash % END_OF_TEXT);
}

float fake_logprob(const int32_t *ids, int count, int32_t token) {
  return -(float)(hash_ids(ids, count) % 65536) - (float)token / 16;
}

static void check_pages(FakeRunner *runner, const BatchSequence *sequence, bool chooses) {
  const Fake *fake = runner->fake;
  for (int i = 0; i < ceil_div(sequence->position + sequence->rows, PAGE_TOKENS); i++) {
    assert_in_range(sequence->pages[i], 0, fake->config.pages - 1);
    Page *page = &runner->pages[sequence->pages[i]];
    const bool writes = i >= sequence->position / PAGE_TOKENS;
    assert_true(page->last_write < fake->submits);
    if (writes && page->owner != sequence->pages)
      assert_true(page->last_step < fake->submits && page->last_choice <= fake->collects);
    if (writes) page->last_write = fake->submits;
    if (chooses) page->last_choice = fake->submits;
    page->owner = sequence->pages;
    page->last_step = fake->submits;
  }
}

static void check_batch(FakeRunner *runner, const Batch *batch) {
  const RunnerConfig *config = &runner->fake->config;
  assert_in_range(batch->sequence_count, 1, config->max_sequences);
  assert_in_range(batch->row_count, 1, config->max_rows);
  bool taken[FAKE_MAX_SEQUENCES] = {false};
  int row = 0, output = 0;
  for (int i = 0; i < batch->sequence_count; i++) {
    const BatchSequence *sequence = &batch->sequences[i];
    assert_in_range(sequence->slot, 0, config->max_sequences - 1);
    assert_false(taken[sequence->slot]);
    taken[sequence->slot] = true;
    assert_in_range(sequence->rows, 1, config->context - sequence->position);
    assert_in_range(sequence->drafts, 0, config->max_drafts);
    assert_true(sequence->drafts == 0 || sequence->drafts == sequence->rows - 1);
    assert_true(!sequence->follows || batch->tokens[row] == TOKEN_SAMPLED);
    int lowest = row;
    bool chooses = false;
    row += sequence->rows;
    for (; output < batch->output_count && batch->outputs[output].sequence == i; output++) {
      const BatchOutput *wanted = &batch->outputs[output];
      assert_in_range(wanted->row, lowest, row - 1);
      assert_true(wanted->target == TARGET_SAMPLE ? wanted->row >= row - 1 - sequence->drafts
                                                  : batch->scored);
      lowest = wanted->row + 1;
      chooses = wanted->target == TARGET_SAMPLE;
    }
    check_pages(runner, sequence, chooses);
  }
  assert_int_equal(row, batch->row_count);
  assert_int_equal(output, batch->output_count);
  assert_true(batch->scored || (!batch->top_count && !batch->distributions));
}

static void log_step(LoggedStep *logged, const Batch *batch) {
  logged->sequence_count = batch->sequence_count;
  logged->row_count = batch->row_count;
  logged->output_count = batch->output_count;
  memcpy(logged->sequences, batch->sequences, batch->sequence_count * sizeof(BatchSequence));
  logged->chosen_rows = 0;
  for (int i = 0; i < batch->row_count; i++) logged->chosen_rows += batch->tokens[i] == TOKEN_SAMPLED;
}

static bool submit(Runner *base, const Batch *batch, Error *error) {
  FakeRunner *runner = (FakeRunner *)base;
  Fake *fake = runner->fake;
  if (fake->submits + 1 == fake->failing_submit) return FAIL(error, ERROR_DEVICE, "the fake launch failed");
  for (int i = fake->collects; batch->distributions && i < fake->submits; i++) {
    assert_ptr_not_equal(runner->steps[i % MAX_STEPS_IN_FLIGHT].batch.distributions, batch->distributions);
  }
  if (fake->submits < FAKE_LOG_STEPS) log_step(&fake->log[fake->submits], batch);
  QueuedStep *step = &runner->steps[fake->submits++ % MAX_STEPS_IN_FLIGHT];
  assert_in_range(fake->submits - fake->collects, 1, base->depth);
  fake->most_in_flight = max_int(fake->most_in_flight, fake->submits - fake->collects);
  check_batch(runner, batch);
  fake->rows += batch->row_count;
  step->batch = *batch;
  memcpy(step->tokens, batch->tokens, batch->row_count * sizeof(int32_t));
  memcpy(step->outputs, batch->outputs, batch->output_count * sizeof(BatchOutput));
  for (int i = 0; i < batch->sequence_count; i++) {
    const BatchSequence *sequence = &batch->sequences[i];
    const int pages = ceil_div(sequence->position + sequence->rows, PAGE_TOKENS);
    step->sequences[i] = *sequence;
    step->sequences[i].pages = memcpy(step->pages[i], sequence->pages, pages * sizeof(int32_t));
  }
  return true;
}

static int32_t *cell(FakeRunner *runner, const BatchSequence *sequence, int position) {
  return &runner->pages[sequence->pages[position / PAGE_TOKENS]].tokens[position % PAGE_TOKENS];
}

static void answer(FakeRunner *runner, const QueuedStep *step, int output, int count, TokenResult *outcomes,
                   TopToken *tops) {
  Fake *fake = runner->fake;
  const Batch *batch = &step->batch;
  const BatchSequence *sequence = &step->sequences[step->outputs[output].sequence];
  int32_t seen[FAKE_CONTEXT];
  for (int i = 0; i < count; i++) seen[i] = *cell(runner, sequence, i);
  int32_t token = step->outputs[output].target;
  if (token == TARGET_SAMPLE) {
    if (fake->ban_length) assert_int_equal(sequence->sampling.bias_count > 0, count < fake->ban_length);
    token = fake->script_length ? *fake->script++ : fake_choice(seen, count);
    fake->script_length -= fake->script_length > 0;
    runner->chosen[sequence->slot] = max_int(token, 0);
  }
  outcomes[output] = (TokenResult){.token = token};
  if (batch->scored) outcomes[output] = (TokenResult){token, fake_logprob(seen, count, token), token + 1};
  for (int id = 0; id < batch->top_count; id++) {
    tops[output * batch->top_count + id] = (TopToken){id, fake_logprob(seen, count, id)};
  }
  for (int id = 0; batch->distributions && id < FAKE_VOCABULARY; id++) {
    batch->distributions[output * FAKE_VOCABULARY + id] = fake_logprob(seen, count, id);
  }
}

// Gives it its true position, and its rows their `tokens`.
static void settle(FakeRunner *runner, BatchSequence *sequence, int32_t *tokens) {
  if (sequence->follows) {
    assert_in_range(runner->next_positions[sequence->slot], 0, sequence->position);
    sequence->position = runner->next_positions[sequence->slot];
    runner->fake->followers++;
  }
  if (tokens[0] == TOKEN_SAMPLED) tokens[0] = runner->chosen[sequence->slot];
  if (!sequence->drafts || tokens[1] != TOKEN_LOOKUP) return;
  runner->fake->device_lookups++;
  int32_t seen[FAKE_CONTEXT];
  for (int i = 0; i < sequence->position; i++) seen[i] = *cell(runner, sequence, i);
  seen[sequence->position] = tokens[0];
  const LookupText text = {.tokens = seen, .length = sequence->position + 1};
  const uint64_t key = lookup_best_key(&text);
  for (int i = 0; i < sequence->drafts; i++) tokens[1 + i] = lookup_draft(&text, key, i);
}

static bool collect(Runner *base, TokenResult *outcomes, TopToken *tops, Error *error) {
  FakeRunner *runner = (FakeRunner *)base;
  Fake *fake = runner->fake;
  assert_true(fake->collects < fake->submits);
  QueuedStep *step = &runner->steps[fake->collects++ % MAX_STEPS_IN_FLIGHT];
  if (fake->collects == fake->failing_collect) return FAIL(error, ERROR_DEVICE, "the fake kernel failed");
  int row = 0, output = 0;
  for (int i = 0; i < step->batch.sequence_count; i++) {
    BatchSequence *sequence = &step->sequences[i];
    settle(runner, sequence, step->tokens + row);
    bool is_rejected = false;
    for (int position = sequence->position; position < sequence->position + sequence->rows;
         position++, row++) {
      const int32_t token = step->tokens[row];
      assert_in_range(token, 0, FAKE_VOCABULARY - 1);
      *cell(runner, sequence, position) = token;
      is_rejected |= sequence->drafts && position > sequence->position && token != outcomes[output - 1].token;
      if (is_rejected) {
        outcomes[output++] = (TokenResult){.token = TOKEN_REJECTED};
        continue;
      }
      runner->next_positions[sequence->slot] = sequence->drafts || sequence->follows ? position + 1 : -1;
      if (output < step->batch.output_count && step->outputs[output].row == row) {
        answer(runner, step, output++, position + 1, outcomes, tops);
      }
    }
  }
  return true;
}

static const char *kernel_name(const Runner *runner, size_t stage, int rows, int sequences) {
  (void)runner, (void)stage;
  return rows == sequences ? "fake decode" : "fake prefill";
}

static void close_runner(Runner *base) {
  FakeRunner *runner = (FakeRunner *)base;
  for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
    free(runner->steps[i].tokens);
    free(runner->steps[i].outputs);
  }
  free(runner->pages);
  free(runner);
}

static Runner *open_runner(Backend *backend, const Plan *plan, const RunnerConfig *config, Error *error) {
  (void)plan;
  assert_in_range(config->max_sequences, 1, min_int(FAKE_MAX_SEQUENCES, config->max_rows));
  const int most_pages = ((Fake *)backend)->most_pages;
  if (most_pages && config->pages > most_pages) {
    error_set(error, ERROR_MEMORY, "the fake device is full");
    return NULL;
  }
  FakeRunner *runner = allocate(1, sizeof *runner, error);
  runner->runner = (Runner){.depth = MAX_STEPS_IN_FLIGHT,
                            .submit = submit,
                            .collect = collect,
                            .kernel_name = kernel_name,
                            .close = close_runner};
  runner->fake = (Fake *)backend;
  runner->fake->config = *config;
  runner->fake->submits = runner->fake->collects = runner->fake->most_in_flight = runner->fake->rows = 0;
  runner->pages = allocate(config->pages, sizeof(Page), error);
  for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
    runner->steps[i].tokens = allocate(config->max_rows, sizeof(int32_t), error);
    runner->steps[i].outputs = allocate(config->max_rows, sizeof(BatchOutput), error);
  }
  return &runner->runner;
}

static bool fuses_attention(const Backend *backend, int head_size) {
  (void)head_size;
  return !((const Fake *)backend)->lacks_flash;
}

static size_t used_bytes(const Backend *backend) {
  return 1000 + (size_t)((const Fake *)backend)->submits % 2;
}

static void close_backend(Backend *backend) { backend->open_runner = NULL; }

minf_model *fake_model_open(Fake *fake) {
  static const float vector[1];
  *fake = (Fake){.backend = {.is_gpu = true,
                             .name = "fake",
                             .fuses_attention = fuses_attention,
                             .open_runner = open_runner,
                             .used_bytes = used_bytes,
                             .close = close_backend}};
  const PlanShape shape = {1, 768, 12, 12, 64, FAKE_VOCABULARY, FAKE_VOCABULARY};
  Error error;
  minf_model *model = allocate(1, sizeof *model, &error);
  *model = (minf_model){.users = 1, .device = "fake", .backend = &fake->backend, .plan = {.shape = shape}};
  model->config =
      (ModelConfig){.shape = shape, .context = FAKE_CONTEXT, .tokens = {END_OF_TEXT, {END_OF_TEXT}, 1}};
  model->tokenizer = tokenize_open("tests/unit/engine/vocabulary", NULL, &error);
  if (!model->tokenizer) fail_msg("%s", error.message);
  plan_qkv(&model->plan, 0, (Norm){vector, vector, 0, false}, (Matrix){.rows = 2304, .columns = 768}, vector,
           (Rotary){0});
  plan_attention(&model->plan, 0, 1, 0);
  return model;
}

size_t count_new(const minf_request *request) {
  size_t count = 0;
  new_tokens(request, &count);
  return count;
}

static void assert_scores(const minf_request *request, size_t index, const int32_t *ids, int position) {
  const int32_t *ranks = NULL, *top_ids = NULL;
  const float *top_logprobs = NULL, *distribution = minf_request_distribution(request, index);
  assert_near(minf_request_logprobs(request, &ranks, NULL)[index], fake_logprob(ids, position, ids[position]),
              0);
  assert_int_equal(ranks[index], ids[position] + 1);
  const int top_count = (int)minf_request_top(request, index, &top_ids, &top_logprobs);
  for (int id = 0; id < top_count; id++) {
    assert_int_equal(top_ids[id], id);
    assert_near(top_logprobs[id], fake_logprob(ids, position, id), 0);
  }
  for (int id = 0; distribution && id < FAKE_VOCABULARY; id++) {
    assert_near(distribution[id], fake_logprob(ids, position, id), 0);
  }
}

void check_and_free(minf_request *request, size_t score_from) {
  size_t prompt_count = 0, count = 0, scored = 0;
  const int32_t *ids = minf_request_tokens(request, &prompt_count, &count);
  for (size_t i = prompt_count; i < count; i++) assert_int_equal(ids[i], fake_choice(ids, (int)i));
  minf_request_logprobs(request, NULL, &scored);
  for (size_t i = 0; i < scored; i++) assert_scores(request, i, ids, (int)(score_from + i));
  const char *reason = minf_request_finish_reason(request);
  if (score_from && reason && strcmp(reason, "length") == 0) assert_int_equal(score_from + scored, count);
  minf_request_free(request);
}
