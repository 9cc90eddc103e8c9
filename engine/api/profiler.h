// An engine's kernel calls: totals for each kernel, and the first calls one by one.
#pragma once

#include "engine/base/buffer.h"
#include "kernels/backend.h"
#include "kernels/kernel_log.h"

enum { MAX_PROFILE_CALLS = 200000 };

typedef struct Profile Profile;

// As descriptions give it: -1 outside the layers.
static inline int stage_layer(const Stage *stage) {
  return stage->kind == STAGE_EMBED || stage->on_outputs ? -1 : stage->layer;
}

// `plan` must outlive it. Sets config->log, so that a runner opened with `config` reports to it.
Profile *profile_open(const Plan *plan, RunnerConfig *config, bool is_gpu, Error *error);
void profile_close(Profile *profile);

// Call these for every step, as it is submitted and once it is collected.
void profile_submitted(Profile *profile, const Batch *batch);
void profile_collected(Profile *profile);

// Writes the members that docs/profile.md lists, and starts afresh unless `out` has failed.
bool profile_write(Profile *profile, TextBuffer *out, Error *error);
