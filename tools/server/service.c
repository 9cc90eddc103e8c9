#include "tools/server/service.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

const char *const SAMPLING_FLAGS[SAMPLING_FLAG_COUNT] = {
    "temperature", "top-k", "top-p", "min-p", "repetition-penalty", "presence-penalty", "frequency-penalty"};

bool job_reserve(Job *job, Service *service, int64_t places) {
  if (atomic_fetch_add(&service->places, places) + places <= service->capacity) {
    job->places += places;
    return true;
  }
  service->places -= places;
  return REFUSE(&job->problem, 429, "queue_full", "the server's queue is full; try again shortly");
}

// An empty prompt starts from the BOS token, and one that fills the context still gets a token.
int job_new_tokens(const Job *job, const Prompt *prompt, const Service *service) {
  const int room = service->context - max_int((int)prompt->count, 1);
  return min_int(job->max_tokens, max_int(room, 1));
}

bool job_check_output(Job *job, const Service *service, size_t bytes) {
  if (bytes <= service->max_output) return is_whole(&job->output, &job->problem);
  return REFUSE(&job->problem, 400, "output_too_large",
                "the answer exceeds this server's limit of %zu bytes; ask for less at once",
                service->max_output);
}

bool job_set(Job *job, const char *option, const char *value, const char *param) {
  return succeeded(&job->problem, param, minf_options_set(job->options, option, value));
}

bool job_set_integer(Job *job, const char *option, uint64_t value) {
  char digits[24];
  snprintf(digits, sizeof digits, "%" PRIu64, value);
  return job_set(job, option, digits, NULL);
}

void job_pack(Job *job, bool is_last, Chain *parcels) {
  Parcel *parcel = is_last ? &job->last : malloc(sizeof *parcel);
  if (!parcel) return;
  *parcel = (Parcel){.job = job, .bytes = job->output};
  job->output = (TextBuffer){0};
  chain_add(parcels, &parcel->link);
}

void wake_loop(const Service *service) { eventfd_write(service->wake, 1); }

void send_parcels(Service *service, Chain parcels) {
  if (parcels.first && queue_add(&service->parcels, parcels)) wake_loop(service);
}

void job_release(Job *job, Service *service) {
  service->places -= job->places;
  for (size_t i = 0; i < job->prompt_count; i++) {
    (job->prompts[i].came_as_ids ? free : minf_free)(job->prompts[i].ids);
    minf_free(job->prompts[i].spans);
    buffer_free(&job->prompts[i].text);
  }
  free(job->prompts);
  free(job->choices);
  minf_options_free(job->options);
  buffer_free(&job->body);
  buffer_free(&job->head);
  buffer_free(&job->last.bytes);
  free(job);
}
