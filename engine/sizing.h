// From an engine's options to the plan that it runs and the size of its runner.
#pragma once

#include "engine/api/model.h"
#include "engine/speculation.h"

typedef struct {
  bool fused, flash, prefix_reuse;
  int chunk_rows;               // the most of one sequence in a step
  int step_rows, cache_tokens;  // which runner.max_rows and runner.pages follow from
  bool fits_memory;             // the cache may shrink
  Speculation speculation;
  RunnerConfig runner;
} EngineSettings;

// Fills `plan` too; release it with plan_free, after a failure as well.
bool settings_resolve(EngineSettings *settings, Plan *plan, const minf_model *model,
                      const minf_options *options, Error *error);
// For a runner that ran out of memory: halves the cache, if its options allow that and it is above a context.
bool settings_shrink(EngineSettings *settings);

static inline int64_t kv_bytes_per_token(const PlanShape *shape, const RunnerConfig *config) {
  return (int64_t)2 * shape->layers * shape->kv_heads *
         (int64_t)kv_head_bytes(config->kv_type, shape->head_size);
}

// As the "gemm" option spells it.
const char *gemm_name(GemmChoice gemm);
