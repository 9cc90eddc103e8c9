// The public engine: a scheduler that feeds a runner, and hands each step's results to its requests.
#pragma once

#include "engine/api/profiler.h"
#include "engine/request.h"
#include "engine/sizing.h"

struct minf_engine {
  minf_model *model;
  EngineSettings settings;
  Plan plan;
  Runner *runner;
  Scheduler scheduler;
  Matchers matchers;
  char tuning[TUNING_SUMMARY_BYTES];  // empty but on a GPU
  Profile *profile;                   // or NULL

  minf_request *requests;  // a list of those that the scheduler holds
  int64_t unfinished;
  atomic_bool cancel_asked;  // by some request
  Error failure;             // once the runner has failed

  // Where a step's results land.
  TokenResult *results;
  TopToken *tops;
  float *distributions;  // [runner_token_rows, vocabulary], from the first request that wants them
  // Unfinished ones. While there are any of either kind, a step has at most runner_token_rows.
  int distribution_requests, unpooled_requests;

  int64_t steps, drafted_tokens, accepted_tokens;
  size_t peak_bytes;
};

// Raises peak_bytes to the memory that is in use now.
void engine_measure_peak(minf_engine *engine);
