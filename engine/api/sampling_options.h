// From a request's options to the way that its tokens are chosen.
#pragma once

#include "engine/api/model.h"
#include "engine/scheduler.h"

// Fills `sampling` and `biases` of a sequence whose prompt_count is set. Free `biases`, after a failure too.
bool sampling_read(Sequence *sequence, const minf_model *model, const minf_options *options, Error *error);
