// Centring keys before they are rounded. Where RoPE leaves them alone, Pythia's keys are large and nearly
// constant, and meet queries of up to 1,000, so rounding swamps what tells them apart. Softmax ignores a
// vector that is taken from all keys alike (docs/accuracy.md).
#pragma once

#include "kernels/backend.h"
#include "models/family.h"

// Runs `plan` on one page of tokens, and takes their mean key from biases [layers, outputs of QKV], in the
// elements that RoPE does not turn.
bool centre_keys(float *biases, Backend *backend, const Plan *plan, DType dtype, const ModelConfig *config,
                 Error *error);
