// A Judge that runs a model's real steps on a CUDA runner. Times are of the whole plan, queued as the engine
// queues it. Results are compared after its first two layers and its head, before rounding has piled up.
#pragma once

#include "kernels/cuda/tuning/tuning_backend.h"
#include "tools/lab/tune/search.h"

typedef struct Steps Steps;

// `config` must have room for every size that will be judged. The plan and the cache outlive the result.
Steps *steps_open(Backend *backend, const Plan *plan, const RunnerConfig *config, KernelCache *cache,
                  Error *error);
void steps_close(Steps *steps);

Judge steps_judge(Steps *steps);
Runner *steps_runner(const Steps *steps);  // of the whole plan
