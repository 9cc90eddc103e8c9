#include "tools/server/metrics.h"

#include <inttypes.h>
#include <string.h>

#define PREFIX "mini_infer_"

// In seconds. The last bucket has no bound.
static const double bounds[BUCKETS - 1] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                           0.5,   1,      2.5,   5,    10,    30,   60};

static const struct {
  const char *key, *name, *help;
  bool with_held_back;
} figures[ENGINE_FIGURES] = {
    {"requests", "sequences", "Sequences that run or wait.", true},
    {"waiting", "sequences_waiting", "Sequences that wait for room in a step or in the cache.", true},
    {"cache_tokens", "cache_tokens", "The KV cache's capacity.", false},
    {"free_cache_tokens", "cache_free_tokens", "Room in the KV cache, with what is kept only for reuse.",
     false},
    {"steps", "steps_total", "Steps of the model.", false},
    {"preemptions", "preemptions_total", "Times that a sequence gave up its slot and pages for a while.",
     false},
    {"drafted_tokens", "drafted_tokens_total", "Guesses that speculation checked.", false},
    {"accepted_tokens", "accepted_tokens_total", "Guesses that were right.", false},
};

void observe(Histogram *histogram, double seconds) {
  int bucket = 0;
  while (bucket < BUCKETS - 1 && seconds > bounds[bucket]) bucket++;
  histogram->counts[bucket]++;
  histogram->microseconds += (int64_t)(1e6 * seconds);
}

void copy_engine_figures(Metrics *metrics, minf_engine *engine, int64_t held_back) {
  for (int i = 0; i < ENGINE_FIGURES; i++)
    metrics->engine[i] =
        minf_engine_get(engine, figures[i].key) + (figures[i].with_held_back ? held_back : 0);
}

static void add_heading(TextBuffer *page, const char *name, const char *type, const char *help) {
  buffer_format(page, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name, type);
}

static void add_figure(TextBuffer *page, const char *name, const char *help, int64_t value) {
  add_heading(page, name, strstr(name, "_total") ? "counter" : "gauge", help);
  buffer_format(page, PREFIX "%s %" PRId64 "\n", name, value);
}

static void add_histogram(TextBuffer *page, const char *name, const char *help, const Histogram *histogram) {
  add_heading(page, name, "histogram", help);
  int64_t count = 0;
  for (int i = 0; i < BUCKETS - 1; i++) {
    count += histogram->counts[i];
    buffer_format(page, PREFIX "%s_bucket{le=\"%g\"} %" PRId64 "\n", name, bounds[i], count);
  }
  count += histogram->counts[BUCKETS - 1];
  buffer_format(page, PREFIX "%s_bucket{le=\"+Inf\"} %" PRId64 "\n", name, count);
  buffer_format(page, PREFIX "%s_sum %.6f\n", name, 1e-6 * (double)histogram->microseconds);
  buffer_format(page, PREFIX "%s_count %" PRId64 "\n", name, count);
}

void add_metrics(TextBuffer *page, const Metrics *metrics, int64_t requests) {
  add_heading(page, "responses_total", "counter", "Requests by their HTTP status; 499 if the client left.");
  for (int status = 0; status < STATUSES; status++) {
    const int64_t count = metrics->responses[status];
    if (count) buffer_format(page, PREFIX "responses_total{code=\"%d\"} %" PRId64 "\n", status, count);
  }
  add_figure(page, "connections", "Open connections.", metrics->connections);
  add_figure(page, "requests", "Requests that are being read, queued or computed.", requests);
  add_figure(page, "prompt_tokens_total", "Tokens of prompts.", metrics->prompt_tokens);
  add_figure(page, "reused_tokens_total", "Tokens of prompts that the cache held.", metrics->reused_tokens);
  add_figure(page, "generated_tokens_total", "New tokens.", metrics->generated_tokens);
  for (int i = 0; i < ENGINE_FIGURES; i++)
    add_figure(page, figures[i].name, figures[i].help, metrics->engine[i]);
  add_histogram(page, "first_token_seconds", "From a request's arrival to its first token.",
                &metrics->first_token);
  add_histogram(page, "request_seconds", "From a request's arrival to its last token.", &metrics->duration);
}
