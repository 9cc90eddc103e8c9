#include "tools/server/service.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#include "tools/common/terminal.h"

bool job_reserve(Job *job, Service *service, int64_t places) {
  if (atomic_fetch_add(&service->places, places) + places <= service->capacity) {
    job->places += places;
    return true;
  }
  service->places -= places;
  return REFUSE(&job->problem, 429, "queue_full", "the server's queue is full; try again shortly");
}

bool job_check_output(Job *job, const Service *service, size_t bytes) {
  return bytes <= service->max_output ||
         REFUSE(&job->problem, 400, "output_too_large",
                "the answer exceeds this server's limit of %zu bytes; ask for less at once",
                service->max_output);
}

void job_pack(Job *job, bool is_last, Chain *parcels) {
  Parcel *parcel = new_items(1, sizeof *parcel);
  *parcel = (Parcel){.job = job, .bytes = job->output, .is_last = is_last};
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
    free(job->prompts[i].ids);
    minf_free(job->prompts[i].spans);
    buffer_free(&job->prompts[i].text);
  }
  free(job->prompts);
  minf_options_free(job->options);
  buffer_free(&job->body);
  buffer_free(&job->head);
  free(job);
}

static void read_job(Job *job, Service *service) {
  Members fields;
  const bool is_read = !job->abandoned && read_body(&fields, &job->body, &job->problem) &&
                       job->read(job, &fields, service) && job_check_output(job, service, job->output.length);
  buffer_free(&job->body);
  if (is_read && job->prompts) {
    queue_add_one(&service->ready, &job->link);
    return;
  }
  Chain parcels = {0};
  job_pack(job, true, &parcels);
  send_parcels(service, parcels);
}

void run_reader(Service *service, Queue *queue) {
  for (Chain jobs; (jobs = queue_take(queue, true)).first;) {
    for (Job *job = NULL; (job = chain_take(&jobs));) read_job(job, service);
  }
}

uint64_t random_bits(void) {
  uint64_t bits = 0;
  while (getrandom(&bits, sizeof bits, 0) != sizeof bits) {
    if (errno != EINTR) fail("the system gives no random numbers: %s", strerror(errno));
  }
  return bits;
}
