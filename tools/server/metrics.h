// The server's counters, which any thread may read, and their page in Prometheus' text format.
#pragma once

#include "engine/base/buffer.h"
#include "engine/include/mini_infer.h"

enum { BUCKETS = 16, ENGINE_FIGURES = 8, STATUSES = 600 };

typedef struct {
  _Atomic int64_t counts[BUCKETS], microseconds;
} Histogram;

typedef struct {
  _Atomic int64_t engine[ENGINE_FIGURES];
  _Atomic int64_t prompt_tokens, reused_tokens, generated_tokens, connections;
  _Atomic int64_t responses[STATUSES];
  Histogram first_token, duration;
} Metrics;

void observe(Histogram *histogram, double seconds);

// On the engine's thread. `held_back` sequences wait to be submitted.
void copy_engine_figures(Metrics *metrics, minf_engine *engine, int64_t held_back);

void add_metrics(TextBuffer *page, const Metrics *metrics, int64_t requests);
