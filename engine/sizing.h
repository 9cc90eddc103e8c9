// From an engine's options to the plan that it runs and the size of its runner.
#pragma once

#include "engine/api/model.h"

typedef struct {
  bool fused, flash, prefix_reuse;
  int chunk_rows;
  RunnerConfig runner;
} Settings;

// Fills `plan` too; release it with plan_free, after a failure as well.
bool settings_resolve(Settings *settings, Plan *plan, const minf_model *model, const minf_options *options,
                      Error *error);

// As the "gemm" option spells it.
const char *gemm_name(GemmChoice gemm);
