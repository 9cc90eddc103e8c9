#include "tools/cli/score/scorer.h"

#include <stdlib.h>

#include "tools/common/terminal.h"

enum {
  GPU_STEP_TOKENS = 16384,
  CPU_STEP_TOKENS = 1024,
  GPU_STEPS_QUEUED = 6,  // more than are in flight
  GPU_LINE_TOKENS = 8,   // lines this short still fill a step
  CPU_LINE_TOKENS = 16,
  MAX_SEQUENCES = 4096,
  USUAL_WINDOW = 8192,    // as the library's default context
  BYTES_PER_TOKEN = 256,  // what a token of the budget is worth in held bytes
};

static size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static size_t min_size(size_t a, size_t b) { return a < b ? a : b; }

static void choose_windows(Scorer *scorer, const Arguments *arguments) {
  const int positions = (int)minf_model_get(scorer->model, "context");
  const int asked = argument_integer(arguments, "context", 0);
  const int context = asked && asked < positions ? asked : positions;
  const int window =
      argument_integer(arguments, "window", asked || context < USUAL_WINDOW ? context : USUAL_WINDOW);
  const int stride = argument_integer(arguments, "stride", window / 2);
  if (window < 2) fail_usage("scoring needs a --context of at least 2 tokens");
  if (window > context) fail_usage("--window %d is longer than the context of %d tokens", window, context);
  if (stride > window) {
    fail_usage("--stride %d is above the window of %d tokens, and would skip text", stride, window);
  }
  if (asked <= positions) set_integer_option(scorer->options, "context", window);
  scorer->window = (size_t)window;
  scorer->stride = (size_t)stride;
}

static void size_batches(Scorer *scorer, const Arguments *arguments, size_t step, bool gpu,
                         bool short_texts) {
  const size_t windows = step / scorer->window + 2;
  const size_t lines = short_texts ? step / (gpu ? GPU_LINE_TOKENS : CPU_LINE_TOKENS) : 0;
  const size_t sequences = min_size(max_size(windows, lines), MAX_SEQUENCES);
  set_integer_option(scorer->options, "step-tokens", (int64_t)step);
  if (!argument(arguments, "sequences")) set_integer_option(scorer->options, "sequences", (int64_t)sequences);
  if (!argument(arguments, "cache-tokens")) set_option(scorer->options, "cache-sizing", "step");
  scorer->budget = gpu ? GPU_STEPS_QUEUED * step : step;
}

// Unless the size of a step was given, it shrinks until the engine fits the device.
static void open_batching_engine(Scorer *scorer, const Arguments *arguments, bool short_texts) {
  const bool gpu = minf_model_get(scorer->model, "gpu") == 1;
  const int asked = argument_integer(arguments, "step-tokens", 0);
  const int usual = gpu ? GPU_STEP_TOKENS : CPU_STEP_TOKENS;
  for (size_t step = asked ? asked : usual;; step /= 2) {
    size_batches(scorer, arguments, step, gpu, short_texts);
    const minf_status status = minf_engine_open(&scorer->engine, scorer->model, scorer->options);
    if (status != MINF_ERROR_MEMORY || asked || step <= CACHE_PAGE_TOKENS) {
      check(status);
      return;
    }
  }
}

// With "auto" the tokenizer decides, and its choice shows in the empty text.
static bool adds_bos(const Scorer *scorer) {
  int32_t *ids = NULL;
  size_t count = 0;
  check(minf_tokenize(scorer->tokenizer, scorer->options, "", 0, &ids, NULL, &count));
  minf_free(ids);
  return count > 0;
}

static Scorer load_model(const Arguments *arguments, ScorerClient client) {
  Scorer scorer = {.options = options_from(arguments), .client = client};
  set_option(scorer.options, "max-tokens", "0");
  set_integer_option(scorer.options, "job-tokens", INT32_MAX);  // one job, so that its texts run in order
  scorer.model = open_model(arguments->model, scorer.options, true);
  scorer.tokenizer = tokenizer_of(scorer.model, arguments->model);
  return scorer;
}

static void open_queue(Scorer *scorer, const Arguments *arguments, bool short_texts) {
  choose_windows(scorer, arguments);
  open_batching_engine(scorer, arguments, short_texts);
  scorer->capacity = scorer->budget / 2 + 1;
  scorer->queue = new_items(scorer->capacity, sizeof *scorer->queue);
}

Scorer scorer_open_for_embeddings(const Arguments *arguments, ScorerClient client) {
  Scorer scorer = load_model(arguments, client);
  open_queue(&scorer, arguments, true);
  return scorer;
}

Scorer scorer_open(const Arguments *arguments, bool short_texts, ScorerClient client) {
  Scorer scorer = load_model(arguments, client);
  if (!argument(arguments, "add-bos")) {
    if (adds_bos(&scorer))
      note("this model's tokenizer starts a text with BOS, which is left out without --add-bos");
    set_option(scorer.options, "add-bos", "off");
  }
  scorer.adds_bos = adds_bos(&scorer);
  open_queue(&scorer, arguments, short_texts);
  return scorer;
}

void scorer_close(Scorer *scorer) {
  free(scorer->queue);
  minf_engine_close(scorer->engine);
  minf_model_close(scorer->model);
  minf_options_free(scorer->options);
}

static void hand_back_finished(Scorer *scorer) {
  while (scorer->count) {
    QueuedWindow *window = &scorer->queue[scorer->oldest];
    if (window->request && !minf_request_finish_reason(window->request)) return;
    window->scored.failure = window->refusal.bytes;
    if (window->request && minf_request_read(window->request, NULL, NULL) != MINF_OK) {
      window->scored.failure = minf_error_message();
    } else {
      window->scored.request = window->request;
    }
    scorer->client.take(scorer->client.context, &window->scored);
    buffer_free(&window->refusal);
    minf_request_free(window->request);
    scorer->cost -= window->cost;
    scorer->oldest = (scorer->oldest + 1) % scorer->capacity;
    scorer->count--;
  }
}

static void advance(Scorer *scorer) {
  check(minf_step(scorer->engine));
  hand_back_finished(scorer);
  scorer->client.pause(scorer->client.context);
  exit_if_interrupted();
}

static void enqueue(Scorer *scorer, QueuedWindow window) {
  scorer->queue[(scorer->oldest + scorer->count++) % scorer->capacity] = window;
  scorer->cost += window.cost;
  while (scorer->count == scorer->capacity || scorer->cost >= scorer->budget) advance(scorer);
}

static void note_refusal(QueuedWindow *window, minf_status status) {
  if (status != MINF_ERROR_INPUT) check(status);
  if (status == MINF_ERROR_INPUT) buffer_put(&window->refusal, minf_error_message());
}

static void submit(Scorer *scorer, QueuedWindow *window, const int32_t *ids, size_t count,
                   size_t score_from) {
  if (score_from != scorer->score_from)
    set_integer_option(scorer->options, "score-from", (int64_t)score_from);
  scorer->score_from = score_from;
  note_refusal(window, minf_submit(scorer->engine, scorer->options, ids, count, &window->request));
}

void scorer_add(Scorer *scorer, const int32_t *ids, size_t count, size_t first, void *owner,
                size_t held_bytes) {
  // A long context is entered as late as leaves its continuation the usual overlap, or a full window.
  const size_t overlap = scorer->window > scorer->stride ? scorer->window - scorer->stride : 1;
  size_t begin =
      first > overlap && count > scorer->window ? min_size(first - overlap, count - scorer->window) : 0;
  for (bool last = false; !last; begin += scorer->stride) {
    const size_t end = min_size(begin + scorer->window, count);
    if (first <= begin) first = begin + 1;  // a window's first token has no context
    last = end == count;
    QueuedWindow window = {.scored = {.owner = owner, .first = first, .last = last},
                           .cost = end - begin + (last ? held_bytes / BYTES_PER_TOKEN : 0)};
    if (first < end) submit(scorer, &window, ids + begin, end - begin, first - begin);
    enqueue(scorer, window);
    first = end;
  }
}

void scorer_add_embedding(Scorer *scorer, const int32_t *ids, size_t count, bool is_skipped, void *owner,
                          size_t held_bytes) {
  QueuedWindow text = {.scored = {.owner = owner, .last = true},
                       .cost = count + held_bytes / BYTES_PER_TOKEN};
  if (!is_skipped)
    note_refusal(&text, minf_submit_embedding(scorer->engine, scorer->options, ids, count, &text.request));
  enqueue(scorer, text);
}

void scorer_drain(Scorer *scorer) {
  while (scorer->count) advance(scorer);
}
