// The threads that turn a body into prompts for the stepper, or answer it if that needs no model.
#include <stdlib.h>

#include "tools/server/openai/openai.h"

static bool begin_choices(Job *job, const Service *service) {
  job->unfinished = job->held_back = job->prompt_count * job->n;
  job->choices = request_items(job->unfinished, sizeof(Choice), &job->problem);
  // The engine ends a choice at the context's end.
  return job->choices && job_set_integer(job, "max-tokens", abs(job->max_tokens)) &&
         answer_begin(job, service);
}

static void read_job(Job *job, Service *service) {
  Members fields;
  const bool is_read = !job->abandoned && read_body(&fields, &job->body, &job->problem) &&
                       succeeded(&job->problem, NULL, minf_options_create(&job->options, service->options)) &&
                       job->read(job, &fields, service) && job_check_output(job, service, job->output.length);
  buffer_free(&job->body);
  if (is_read && job->prompts && begin_choices(job, service)) {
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
