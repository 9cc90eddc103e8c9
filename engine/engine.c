#include "engine/engine.h"

#include <stdlib.h>

#include "engine/api/generation_rules.h"
#include "engine/api/status.h"
#include "engine/base/memory.h"

static void hold_request(minf_engine *engine, minf_request *request) {
  atomic_store(&request->engine, engine);
  request->next = engine->requests;
  if (request->next) request->next->previous = request;
  engine->requests = request;
  engine->unfinished++;
  engine->distribution_requests += request->sequence.distributions;
  engine->unpooled_requests += request->sequence.states == STATES_EACH;
  scheduler_add(&engine->scheduler, &request->sequence);
}

// This may destroy the request.
static void release_if_retired(minf_engine *engine, minf_request *request) {
  if (!request->finish || !sequence_is_retired(&request->sequence)) return;
  *(request->previous ? &request->previous->next : &engine->requests) = request->next;
  if (request->next) request->next->previous = request->previous;
  atomic_store(&request->engine, NULL);
  if (request->abandoned) request_destroy(request);
}

static void finish_request(minf_engine *engine, minf_request *request, Finish finish) {
  if (request->finish) return;
  request_finish(request, finish);
  scheduler_stop(&engine->scheduler, &request->sequence);
  engine->unfinished--;
  engine->distribution_requests -= request->sequence.distributions;
  engine->unpooled_requests -= request->sequence.states == STATES_EACH;
}

// Forgets the steps in flight too, so the runner must take no more.
static void finish_all(minf_engine *engine, Finish finish) {
  while (engine->scheduler.steps_in_flight) scheduler_retire(&engine->scheduler, NULL);
  for (minf_request *request = engine->requests, *next = NULL; request; request = next) {
    next = request->next;
    if (!request->finish) request->error = engine->failure;
    finish_request(engine, request, finish);
    release_if_retired(engine, request);
  }
}

static bool open_runner(minf_engine *engine, const minf_options *options, Error *error) {
  Backend *backend = engine->model->backend;
  do {
    engine->runner = backend->open_runner(backend, &engine->plan, &engine->settings.runner, error);
  } while (!engine->runner && error->kind == ERROR_MEMORY && settings_shrink(&engine->settings));
  Runner *runner = engine->runner;
  return runner && (!runner->load_tuning || engine->settings.runner.deterministic ||
                    runner->load_tuning(runner, option_text(options, OPTION_TUNING), minf_version(),
                                        options_notices(options), engine->tuning, error));
}

// A GPU's measure is a drop in free memory, which another process can cancel by freeing its own. All that was
// allocated there is in use, so that sum is a floor. The CPU's pages are in use only once they are touched.
void engine_measure_peak(minf_engine *engine) {
  const Backend *backend = engine->model->backend;
  const size_t allocated = backend->weight_bytes + engine->runner->kv_bytes + engine->runner->scratch_bytes;
  size_t used = backend->used_bytes(backend);
  if (backend->is_gpu && used < allocated) used = allocated;
  if (used > engine->peak_bytes) engine->peak_bytes = used;
}

// The runner comes first, since it settles the sizes.
static bool open_engine(minf_engine *engine, const minf_options *options, Error *error) {
  EngineSettings *settings = &engine->settings;
  RunnerConfig *config = &settings->runner;
  const Backend *backend = engine->model->backend;
  if (!settings_resolve(settings, &engine->plan, engine->model, options, error)) return false;
  if (option_is(options, OPTION_PROFILE, "on")) {
    engine->profile = profile_open(&engine->plan, config, backend->is_gpu, error);
    if (!engine->profile) return false;
  }
  if (!open_runner(engine, options, error) ||
      !scheduler_open(&engine->scheduler, config, settings->chunk_rows, settings->prefix_reuse, error)) {
    return false;
  }
  engine->scheduler.drafts_per_neighbour = settings->speculation.adapts ? DRAFTS_PER_NEIGHBOUR : 0;
  engine->results = allocate(config->max_rows, sizeof(TokenResult), error);
  engine->tops = allocate_aligned(config->max_rows, MAX_TOP_TOKENS * sizeof(TopToken), error);
  engine_measure_peak(engine);
  return engine->results && engine->tops;
}

minf_status minf_engine_open(minf_engine **engine, minf_model *model, const minf_options *options) {
  if (engine) *engine = NULL;
  if (!engine || !model) return status_null_argument(__func__);
  Error error;
  minf_engine *opened = allocate(1, sizeof *opened, &error);
  if (!opened) return status_from(&error);
  opened->model = model;
  atomic_fetch_add(&model->users, 1);
  if (!open_engine(opened, options, &error)) {
    minf_engine_close(opened);
    return status_from(&error);
  }
  *engine = opened;
  return MINF_OK;
}

void minf_engine_close(minf_engine *engine) {
  if (!engine) return;
  if (engine->runner) engine->runner->close(engine->runner);
  finish_all(engine, FINISH_CANCELLED);
  scheduler_close(&engine->scheduler);
  matchers_close(&engine->matchers);
  profile_close(engine->profile);
  plan_free(&engine->plan);
  minf_model_close(engine->model);
  free(engine->results);
  free(engine->tops);
  free(engine->distributions);
  free(engine);
}

minf_status minf_submit(minf_engine *engine, const minf_options *options, const int32_t *prompt, size_t count,
                        minf_request **request) {
  if (request) *request = NULL;
  if (!engine || !request || (!prompt && count)) return status_null_argument(__func__);
  if (engine->failure.kind) return status_from(&engine->failure);
  Error error;
  if (!inventory_check_head(&engine->model->inventory, &error)) return status_from(&error);
  if (!engine->distributions && option_is(options, OPTION_DISTRIBUTIONS, "on")) {
    const size_t row_bytes = engine->plan.shape.vocabulary * sizeof(float);
    engine->distributions = allocate_aligned(runner_token_rows(&engine->settings.runner), row_bytes, &error);
    if (!engine->distributions) return status_from(&error);
  }
  minf_options *ruled = NULL;
  const minf_status status = generation_rules_apply(&ruled, options, engine->model);
  if (status == MINF_OK) {
    *request = request_create(engine->model, &engine->settings.runner, &engine->matchers,
                              ruled ? ruled : options, prompt, count, &error);
  }
  minf_options_free(ruled);
  if (status != MINF_OK) return status;
  if (!*request) return status_from(&error);
  if (!(*request)->finish) hold_request(engine, *request);
  return MINF_OK;
}

minf_status minf_submit_embedding(minf_engine *engine, const minf_options *options, const int32_t *ids,
                                  size_t count, minf_request **request) {
  if (request) *request = NULL;
  if (!engine || !request || (!ids && count)) return status_null_argument(__func__);
  if (engine->failure.kind) return status_from(&engine->failure);
  Error error;
  if (engine->runner->reserve_spans(engine->runner, &error))
    *request =
        request_create_embedding(engine->model, engine->settings.runner.context, options, ids, count, &error);
  if (!*request) return status_from(&error);
  // A back end sums a chunk at a time. The host adds single states in order, wherever the chunks end.
  if (engine->settings.runner.deterministic && (*request)->embedding.pooling == POOLING_MEAN)
    (*request)->sequence.states = STATES_EACH;
  hold_request(engine, *request);
  return MINF_OK;
}

static bool check_tokenizer(const minf_model *model, Error *error) {
  if (model->tokenizer) return true;
  if (!model->inventory.checkpoint.folder)
    return FAIL(error, ERROR_USAGE, "a random model has no tokenizer; " REMEDY_NO_TOKENIZER);
  return FAIL(error, ERROR_FILE,
              "%s has no tokenizer (tokenizer.json, or vocab.json and merges.txt); " REMEDY_NO_TOKENIZER,
              model->inventory.checkpoint.folder);
}

minf_status minf_submit_text(minf_engine *engine, const minf_options *options, const char *prompt,
                             size_t length, minf_request **request) {
  if (request) *request = NULL;
  if (!engine || !request || (!prompt && length)) return status_null_argument(__func__);
  Error error;
  Encoding encoding = {0};
  const bool encoded =
      check_tokenizer(engine->model, &error) &&
      tokenize_text(&encoding, engine->model->tokenizer, options, prompt, length, false, &error);
  const minf_status status =
      encoded ? minf_submit(engine, options, encoding.ids, encoding.count, request) : status_from(&error);
  encoding_free(&encoding);
  return status;
}

void minf_request_cancel(minf_request *request) {
  minf_engine *engine = request ? atomic_load(&request->engine) : NULL;
  if (!engine) return;
  atomic_store(&request->cancel_asked, true);
  atomic_store(&engine->cancel_asked, true);
}

void minf_request_free(minf_request *request) {
  if (!request) return;
  minf_engine *engine = atomic_load(&request->engine);
  if (engine) {
    request->abandoned = true;
    finish_request(engine, request, FINISH_CANCELLED);
    release_if_retired(engine, request);
  } else {
    request_destroy(request);
  }
}

static void apply_cancels(minf_engine *engine) {
  if (!atomic_exchange(&engine->cancel_asked, false)) return;
  for (minf_request *request = engine->requests, *next = NULL; request; request = next) {
    next = request->next;
    if (!atomic_load(&request->cancel_asked)) continue;
    finish_request(engine, request, FINISH_CANCELLED);
    release_if_retired(engine, request);
  }
}

static bool queue_steps(minf_engine *engine, Error *error) {
  Scheduler *scheduler = &engine->scheduler;
  const RunnerConfig *config = &engine->settings.runner;
  const int rows = engine->distribution_requests || engine->unpooled_requests ? runner_token_rows(config)
                                                                              : config->max_rows;
  // There is one buffer for distributions, and a step may fill it as soon as it is submitted.
  const int depth = engine->distribution_requests ? 1 : engine->runner->depth;
  while (scheduler->steps_in_flight < depth) {
    Batch batch;
    const ScheduledStep *step = scheduler_plan(scheduler, rows, &batch);
    if (!step) break;
    if (step->distributions) batch.distributions = engine->distributions;
    if (!engine->runner->submit(engine->runner, &batch, error)) return false;
    engine->steps++;
    if (engine->profile) profile_submitted(engine->profile, &batch);
    // Queueing decodes behind a lone prompt, and capturing their graph, would hold back its first token.
    if (step->first_token && scheduler->steps_in_flight == 1 && !scheduler->waiting) break;
  }
  return true;
}

// Returns how many of the step's `count` results from `first` on the request took.
static int give_results(minf_engine *engine, const ScheduledStep *step, minf_request *request, size_t first,
                        int count) {
  int taken = 0;
  for (; taken < count && !request->finish; taken++) {
    const size_t output = first + taken;
    if (engine->results[output].token == TOKEN_REJECTED) break;
    const float *distribution =
        step->distributions ? engine->distributions + output * engine->plan.shape.vocabulary : NULL;
    const Finish finish = request_accept(request, engine->model, &engine->results[output],
                                         engine->tops + output * step->top_count, distribution);
    if (finish) finish_request(engine, request, finish);
  }
  return taken;
}

// Counts a step's drafts, of which each that was accepted gave one more result, and makes the next ones.
static void speculate(minf_engine *engine, minf_request *request, int drafts, int taken) {
  const Speculation *speculation = &engine->settings.speculation;
  if (drafts > 0) {
    drafter_count(&request->drafter, drafts, taken - 1);
    engine->drafted_tokens += drafts;
    engine->accepted_tokens += taken - 1;
  }
  if (speculation->most > 0 && !request->finish)
    request_draft(request, engine->model, speculation, scheduler_running(&engine->scheduler));
}

static bool collect_step(minf_engine *engine, Error *error) {
  if (engine->scheduler.steps_in_flight == 0) return true;
  if (!engine->runner->collect(engine->runner, engine->results, engine->tops, error)) return false;
  if (engine->profile) profile_collected(engine->profile);
  const ScheduledStep *step = scheduler_retire(&engine->scheduler, engine->results);
  size_t first = 0, span = 0;
  for (int i = 0; i < step->member_count; i++) {
    minf_request *request = (minf_request *)step->members[i].sequence;
    const int taken = give_results(engine, step, request, first, step->members[i].outputs);
    if (taken > 0) speculate(engine, request, step->members[i].drafts, taken);
    for (const size_t last = span + step->members[i].spans; span < last; span++) {
      if (request->finish) continue;
      const float *sum = engine->runner->span_sums + span * engine->plan.shape.width;
      const Finish finish = request_accept_states(request, engine->model, sum, step->members[i].span_rows);
      if (finish) finish_request(engine, request, finish);
    }
    release_if_retired(engine, request);
    first += step->members[i].outputs;
  }
  return true;
}

minf_status minf_step(minf_engine *engine) {
  if (!engine) return status_null_argument(__func__);
  if (engine->failure.kind) return status_from(&engine->failure);
  apply_cancels(engine);
  Error error;
  if (queue_steps(engine, &error) && collect_step(engine, &error)) return MINF_OK;
  engine->failure = error;
  finish_all(engine, FINISH_ERROR);
  return status_from(&error);
}

minf_status minf_generate(minf_engine *engine, const minf_options *options, const char *prompt, size_t length,
                          minf_text_callback *callback, void *context) {
  if (!engine || !callback || (!prompt && length)) return status_null_argument(__func__);
  minf_request *request = NULL;
  minf_status status = minf_submit_text(engine, options, prompt, length, &request);
  while (status == MINF_OK && !minf_request_finish_reason(request)) {
    const char *text = NULL;
    size_t bytes = 0;
    status = minf_step(engine);
    if (status == MINF_OK) status = minf_request_read(request, &text, &bytes);
    if (bytes && callback(context, text, bytes) != 0) break;
  }
  minf_request_free(request);
  return status;
}
