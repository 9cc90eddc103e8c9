// The thread that owns the engine: it submits jobs, steps, and sends what each step gave as one batch.

#include "engine/base/clock.h"
#include "tools/server/openai/openai.h"

// A GPU makes tokens faster than most clients parse events, so those of this long share one.
static const double EVENT_SECONDS = 0.002;

// The first choice has the request's seed. With a seed, a prompt draws the same in a list as it does alone.
static bool set_seed(Job *job, size_t choice) {
  const uint64_t draw = job->has_seed ? choice % job->n : choice;
  return job_set_integer(job, "seed", job->seed + draw * UINT64_C(0x9E3779B97F4A7C15));
}

// A job has only its share of choices in the engine at a time, so that jobs of like size take turns.
void job_submit(Job *job, const Service *service) {
  while (job->held_back && job->unfinished - job->held_back < (size_t)service->share &&
         !job->problem.status) {
    const size_t index = job->prompt_count * job->n - job->held_back--;
    Choice *choice = &job->choices[index];
    choice->prompt = &job->prompts[index / job->n];
    if (!set_seed(job, index) ||
        !job_set_integer(job, "max-tokens", job_new_tokens(job, choice->prompt, service)))
      return;
    succeeded(
        &job->problem, NULL,
        (job->embeds ? minf_submit_embedding : minf_submit)(
            service->engine, job->options, choice->prompt->ids, choice->prompt->count, &choice->request));
  }
}

// Returns whether the choice has a new token yet.
static bool count_tokens(Job *job, Choice *choice, Metrics *metrics) {
  size_t prompt_count = 0, count = 0;
  minf_request_tokens(choice->request, &prompt_count, &count);
  if (count == prompt_count && !minf_request_finish_reason(choice->request)) return false;
  if (!choice->counted && (choice - job->choices) % job->n == 0) {
    const int64_t reused = minf_request_get(choice->request, "reused_tokens");
    job->prompt_tokens += prompt_count;
    job->reused_tokens += reused;
    metrics->prompt_tokens += (int64_t)prompt_count;
    metrics->reused_tokens += reused;
  }
  const size_t added = count - (choice->counted ? choice->counted : prompt_count);
  choice->counted = count;
  job->new_tokens += added;
  metrics->generated_tokens += (int64_t)added;
  return count > prompt_count;
}

static void follow_choice(Job *job, Choice *choice, Service *service, double now) {
  const bool has_token = count_tokens(job, choice, &service->metrics);
  const bool is_finished = minf_request_finish_reason(choice->request) != NULL;
  if (has_token && !job->has_token) observe(&service->metrics.first_token, now - job->arrived);
  job->has_token |= has_token;
  if (!is_finished && !(has_token && job->streams && now >= job->due)) return;
  const char *text = NULL;
  size_t length = 0;
  if (!succeeded(&job->problem, NULL, minf_request_read(choice->request, &text, &length))) return;
  if (is_finished) {
    job->drafted_tokens += minf_request_get(choice->request, "drafted_tokens");
    job->accepted_tokens += minf_request_get(choice->request, "accepted_tokens");
  }
  if (job->embeds) answer_embedding(job, choice);
  if (!job->embeds) answer_choice(job, choice, text, length, service);
  if (!is_finished) return;
  minf_request_free(choice->request);
  choice->request = NULL;
  job->unfinished--;
}

bool job_follow(Job *job, Service *service, double now, Chain *parcels) {
  const size_t submitted = job->prompt_count * job->n - job->held_back;
  if (service->gives_up)
    problem_set(&job->problem, 503, NULL, "shutting_down", "the server is shutting down");
  while (job->first_open < submitted && !job->choices[job->first_open].request) job->first_open++;
  for (size_t i = job->first_open; i < submitted && !job->problem.status; i++) {
    if (job->choices[i].request) follow_choice(job, &job->choices[i], service, now);
  }
  if (job->unfinished && !job->problem.status && !job->abandoned) {
    if (job->output.length && now >= job->due) {
      job_pack(job, false, parcels);
      job->due = now + EVENT_SECONDS;
    }
    return true;
  }
  if (job->problem.status) {
    buffer_free(&job->output);
  } else if (!job->unfinished) {
    if (job->embeds) answer_embeddings_end(job, service);
    if (!job->embeds) answer_end(job);
    observe(&service->metrics.duration, now - job->arrived);
  }
  for (size_t i = 0; i < submitted; i++) {
    minf_request_free(job->choices[i].request);
    buffer_free(&job->choices[i].json);
    buffer_free(&job->choices[i].item_text);
  }
  job_pack(job, true, parcels);
  return false;
}

void *run_stepper(void *context) {
  Service *service = context;
  minf_engine *engine = service->engine;
  Chain running = {0};
  while (true) {
    // Steps in flight hold pages, also for requests that have ended.
    const bool is_idle = !running.first && minf_engine_get(engine, "steps_in_flight") == 0;
    Chain arrived = queue_take(&service->ready, is_idle);
    if (is_idle && !arrived.first) return NULL;
    for (Job *job = NULL; (job = chain_take(&arrived));) chain_add(&running, &job->link);
    for (Link *link = running.first; link; link = link->next) job_submit((Job *)link, service);
    if (minf_step(engine) != MINF_OK && !atomic_exchange(&service->broken, true)) {
      service->log("mini-infer: stopping, as the device has failed: %s", minf_error_message());
      wake_loop(service);
    }
    const double now = seconds_now();
    Chain parcels = {0}, kept = {0};
    size_t held_back = 0;
    for (Job *job = NULL; (job = chain_take(&running));) {
      if (!job_follow(job, service, now, &parcels)) continue;
      chain_add(&kept, &job->link);
      held_back += job->held_back;
    }
    running = kept;
    copy_engine_figures(&service->metrics, engine, (int64_t)held_back);
    send_parcels(service, parcels);
  }
}
