// The threads that turn a body into prompts for the stepper, or answer it if that needs no model.
#include <stdlib.h>

#include "tools/server/openai/openai.h"

// Tells the engine that the choices are one job, which much smaller ones may pass.
static bool set_job_size(Job *job, const Service *service) {
  enum { USUAL_NEW_TOKENS = 256 };  // a higher limit says little about where a text will end
  uint64_t tokens = 0;
  for (const Prompt *prompt = job->prompts; prompt < job->prompts + job->prompt_count; prompt++)
    tokens += job->n * (prompt->count + min_int(job_new_tokens(job, prompt, service), USUAL_NEW_TOKENS));
  return job->unfinished == 1 || job_set_integer(job, "job-tokens", tokens < INT32_MAX ? tokens : INT32_MAX);
}

static bool begin_choices(Job *job, const Service *service) {
  if (!check_answer_size(job, service)) return false;
  job->unfinished = job->held_back = job->prompt_count * job->n;
  job->choices = request_items(job->unfinished, sizeof(Choice), &job->problem);
  return job->choices && set_job_size(job, service) && (job->embeds || answer_begin(job, service));
}

bool job_read(Job *job, Service *service) {
  Members fields;
  const bool is_read = !job->abandoned && read_body(&fields, &job->body, &job->problem) &&
                       succeeded(&job->problem, NULL, minf_options_create(&job->options, service->options)) &&
                       job->read(job, &fields, service) && job_check_output(job, service, job->output.length);
  buffer_free(&job->body);
  return is_read && job->prompts && begin_choices(job, service);
}

static void read_job(Job *job, Service *service) {
  if (job_read(job, service)) {
    queue_add_one(&service->ready, &job->link);
    return;
  }
  Chain parcels = {0};
  job_pack(job, true, &parcels);
  send_parcels(service, parcels);
}

static void *run_reader(Service *service, Queue *queue) {
  for (Chain jobs; (jobs = queue_take(queue, true)).first;) {
    for (Job *job = NULL; (job = chain_take(&jobs));) read_job(job, service);
  }
  return NULL;
}

void *read_short_bodies(void *service) { return run_reader(service, &((Service *)service)->short_bodies); }
void *read_long_bodies(void *service) { return run_reader(service, &((Service *)service)->long_bodies); }
