#include "tools/lab/tune/steps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/memory.h"

enum { CHECKED_LAYERS = 2, COMPARED_BUFFERS = 2, MAX_TIMED_STEPS = 24 };
enum { WARM_UP_STEPS = 3 };  // plain launches, a graph's capture, and its first run on an idle GPU

// What a checked step leaves in one buffer.
typedef struct {
  Buffer buffer;
  size_t rows, width, stride;
  float *expected, *found;
} Compared;

struct Steps {
  Plan short_plan;
  RunnerConfig config;
  KernelCache *cache;
  Runner *whole, *checked;

  BatchSequence *sequences;
  BatchOutput *outputs;
  TokenResult *results;
  int32_t *tokens, *pages;

  // The defaults' results, for the last op and size that were checked.
  TunedOp op;
  StepSize size;
  Compared compared[COMPARED_BUFFERS];
};

// Each sequence ends at `longest` tokens, on pages of its own from `first_page`. A `seed` of 0 goes on from
// the tokens last sampled.
static bool submit(Steps *steps, Runner *runner, StepSize size, int first_page, int seed, Error *error) {
  const int rows_each = size.rows / size.sequences, pages_each = steps->config.pages / size.sequences;
  for (int i = 0; i < size.sequences; i++) {
    steps->sequences[i] = (BatchSequence){.slot = i,
                                          .position = size.longest - rows_each,
                                          .rows = rows_each,
                                          .pages = steps->pages + first_page + (size_t)i * pages_each,
                                          .sampling = {.top_p = 1, .repetition_penalty = 1}};
    steps->outputs[i] = (BatchOutput){(i + 1) * rows_each - 1, i, TARGET_SAMPLE};
  }
  for (int i = 0; i < size.rows; i++) {
    const uint64_t random = sampling_mix((uint64_t)seed << 32 | (uint64_t)i);
    steps->tokens[i] =
        seed ? (int32_t)(random % (uint64_t)steps->short_plan.shape.sampleable) : TOKEN_SAMPLED;
  }
  const Batch batch = {.sequence_count = size.sequences,
                       .row_count = size.rows,
                       .output_count = size.sequences,
                       .sequences = steps->sequences,
                       .tokens = steps->tokens,
                       .outputs = steps->outputs,
                       .scored = runner == steps->checked};  // so that it keeps its logits
  return runner->submit(runner, &batch, error);
}

static bool collect(Steps *steps, Runner *runner, Error *error) {
  return runner->collect(runner, steps->results, NULL, error);
}

static bool use_shapes(const Steps *steps, Runner *runner, const TunedStep *shapes, Error *error) {
  return cuda_use_shapes(runner, shapes, shapes != NULL, steps->cache, error);
}

// A decode moves through the last positions of its context, so the device advances it as in a real run.
static bool submit_timed(Steps *steps, StepSize size, int index, Error *error) {
  const bool decodes = size.rows == size.sequences;
  const int span = min_int(WARM_UP_STEPS + MAX_TIMED_STEPS, size.longest);
  if (decodes) size.longest -= span - 1 - index % span;
  return submit(steps, steps->whole, size, 0, !decodes || index == 0, error);
}

// The median time from one step's end to the next's, with another always queued: of three steps, or of 2 ms.
static bool time_step(void *context, const TunedStep *shapes, StepSize size, double *seconds, Error *error) {
  Steps *steps = context;
  if (!use_shapes(steps, steps->whole, shapes, error)) return false;
  double gaps[MAX_TIMED_STEPS] = {0}, total = 0, last = 0;
  int count = 0;
  for (int i = 0; count < MAX_TIMED_STEPS && (count < 3 || total < 2e-3); i++) {
    if (!submit_timed(steps, size, i, error) || (i > 0 && !collect(steps, steps->whole, error))) return false;
    const double end = seconds_now(), gap = end - last;
    last = end;
    if (i < WARM_UP_STEPS) continue;
    gaps[count++] = gap;
    total += gap;
  }
  sort_numbers(gaps, count);
  *seconds = gaps[count / 2];
  return collect(steps, steps->whole, error);
}

static bool run_checked(Steps *steps, const TunedStep *shapes, int seed, Error *error) {
  // In a short context, the keys and values that the step itself writes weigh much in its result.
  StepSize size = steps->size;
  if (size.rows == size.sequences && steps->op != TUNED_ATTENTION) size.longest = min_int(size.longest, 2);
  return use_shapes(steps, steps->checked, shapes, error) &&
         submit(steps, steps->checked, size, 0, seed, error) && collect(steps, steps->checked, error);
}

static bool read_compared(const Steps *steps, const Compared *compared, float *out, Error *error) {
  return steps->checked->read_buffer(steps->checked, compared->buffer, out, compared->rows * compared->stride,
                                     error);
}

static void free_compared(Steps *steps) {
  for (int i = 0; i < COMPARED_BUFFERS; i++) free(steps->compared[i].expected);
  memset(steps->compared, 0, sizeof steps->compared);
  steps->size = (StepSize){0};
}

// The residual, which everything else flows into, and the op's own output.
static bool expect(Steps *steps, TunedOp op, StepSize size, Error *error) {
  if (steps->op == op && memcmp(&steps->size, &size, sizeof size) == 0) return true;
  free_compared(steps);
  steps->op = op;
  steps->size = size;
  const Plan *plan = &steps->short_plan;
  const Stage *stage = op <= TUNED_HEAD || op == TUNED_ATTENTION ? tuned_stage(plan, op) : NULL;
  const Buffer buffers[COMPARED_BUFFERS] = {BUFFER_RESIDUAL, stage ? stage->output : BUFFER_RESIDUAL};
  if (!run_checked(steps, NULL, 1, error)) return false;
  for (int i = 0; i < (buffers[1] == buffers[0] ? 1 : 2); i++) {
    const bool logits = buffers[i] == BUFFER_LOGITS;
    const size_t rows = logits ? size.sequences : size.rows, stride = plan_row_elements(plan, buffers[i], 0);
    float *values = allocate_aligned(2 * rows * stride, sizeof(float), error);
    if (!values) return false;
    steps->compared[i] = (Compared){buffers[i], rows,   logits ? (size_t)plan->shape.vocabulary : stride,
                                    stride,     values, values + rows * stride};
    if (!read_compared(steps, &steps->compared[i], values, error)) return false;
  }
  return true;
}

// The largest difference, as a share of the value's size plus its row's. Infinite if one is not a number.
static double largest_difference(const Compared *compared) {
  float largest = 0;
  for (size_t row = 0; row < compared->rows; row++) {
    const float *expected = compared->expected + row * compared->stride;
    const float *found = compared->found + row * compared->stride;
    float squares = 1e-30F;
    for (size_t i = 0; i < compared->width; i++) squares += expected[i] * expected[i];
    const float typical = sqrtf(squares / (float)compared->width);
    for (size_t i = 0; i < compared->width; i++) {
      const float difference = fabsf(found[i] - expected[i]), size = typical + fabsf(expected[i]);
      if (difference <= largest * size) continue;
      largest = difference / size;
      if (!isfinite(largest)) return INFINITY;
    }
  }
  return largest;
}

// A step of other tokens comes first, so that what a candidate fails to write is wrong.
static Result check_step(void *context, const TunedStep *shapes, TunedOp op, StepSize size,
                         double *difference, Error *error) {
  Steps *steps = context;
  static const double tolerances[] = {[DTYPE_F32] = 0x1p-13, [DTYPE_F16] = 0x1p-7, [DTYPE_BF16] = 0x1p-4};
  *difference = 0;
  if (!use_shapes(steps, steps->checked, shapes, error)) return RESULT_UNUSABLE;
  if (!expect(steps, op, size, error) || !run_checked(steps, NULL, 2, error) ||
      !run_checked(steps, shapes, 1, error))
    return RESULT_FAILED;
  for (const Compared *compared = steps->compared; compared < steps->compared + COMPARED_BUFFERS;
       compared++) {
    if (compared->rows && !read_compared(steps, compared, compared->found, error)) return RESULT_FAILED;
    *difference = fmax(*difference, largest_difference(compared) / tolerances[steps->config.dtype]);
  }
  return *difference <= 1 ? RESULT_RIGHT : RESULT_WRONG;
}

// Zeros are quicker to read and multiply than data, so prompts fill every page.
static bool fill_pages(Steps *steps, Runner *runner, Error *error) {
  const RunnerConfig *config = &steps->config;
  const int most = min_int(config->context, config->max_rows), pages = max_int(most / PAGE_TOKENS, 1);
  for (int first = 0; first < config->pages; first += pages) {
    const int rows = min_int(min_int(pages, config->pages - first) * PAGE_TOKENS, most);
    if (!submit(steps, runner, (StepSize){rows, 1, rows}, first, 3 + first, error) ||
        !collect(steps, runner, error))
      return false;
  }
  return true;
}

static bool open_runners(Steps *steps, Backend *backend, const Plan *plan, Error *error) {
  const RunnerConfig *config = &steps->config;
  steps->short_plan.shape = plan->shape;
  steps->short_plan.shape.layers = min_int(plan->shape.layers, CHECKED_LAYERS);
  for (const Stage *stage = plan->stages; stage < plan->stages + plan->count; stage++) {
    if (stage->on_outputs || stage->layer < CHECKED_LAYERS) plan_append(&steps->short_plan, *stage);
  }
  if (steps->short_plan.out_of_memory) return FAIL(error, ERROR_MEMORY, "out of memory");
  steps->sequences = allocate(config->max_sequences, sizeof *steps->sequences, error);
  steps->outputs = allocate(config->max_sequences, sizeof *steps->outputs, error);
  steps->results = allocate(config->max_sequences, sizeof *steps->results, error);
  steps->tokens = allocate(config->max_rows, sizeof *steps->tokens, error);
  steps->pages = allocate(config->pages, sizeof *steps->pages, error);
  if (!steps->sequences || !steps->outputs || !steps->results || !steps->tokens || !steps->pages)
    return false;
  for (int i = 0; i < config->pages; i++) steps->pages[i] = i;
  steps->whole = backend->open_runner(backend, plan, config, error);
  steps->checked = steps->whole ? backend->open_runner(backend, &steps->short_plan, config, error) : NULL;
  return steps->checked && fill_pages(steps, steps->whole, error) && fill_pages(steps, steps->checked, error);
}

Steps *steps_open(Backend *backend, const Plan *plan, const RunnerConfig *config, KernelCache *cache,
                  Error *error) {
  Steps *steps = allocate(1, sizeof *steps, error);
  if (!steps) return NULL;
  steps->config = *config;
  steps->cache = cache;
  if (open_runners(steps, backend, plan, error)) return steps;
  steps_close(steps);
  return NULL;
}

void steps_close(Steps *steps) {
  if (steps->whole) steps->whole->close(steps->whole);
  if (steps->checked) steps->checked->close(steps->checked);
  plan_free(&steps->short_plan);
  free_compared(steps);
  free(steps->sequences);
  free(steps->outputs);
  free(steps->results);
  free(steps->tokens);
  free(steps->pages);
  free(steps);
}

Judge steps_judge(Steps *steps) { return (Judge){steps, check_step, time_step}; }
Runner *steps_runner(const Steps *steps) { return steps->whole; }
