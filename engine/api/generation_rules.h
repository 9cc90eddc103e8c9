// What a checkpoint asks of a generated text beside sampling: where it ends, and what it never holds.
#pragma once

#include "engine/api/model.h"

// Fills model->generation_rules from generation_config.json, with a notice for each setting that is skipped.
bool generation_rules_read(minf_model *model, const Notices *notices, Error *error);

// `*ruled` is a copy of a request's options with the rules added, or NULL if they add nothing. The caller
// frees it, even after a failure.
minf_status generation_rules_apply(minf_options **ruled, const minf_options *options,
                                   const minf_model *model);
