// What GPT-2 lends to other families with learned positions and LayerNorm.
#pragma once

#include "models/family.h"

enum { GPT2_END_OF_TEXT = 50256 };

void gpt2_forward(Plan *plan, const ModelConfig *config, const ModelWeights *model);
extern const TensorSpec gpt2_model_tensors[];
extern const char *const gpt2_prefixes[];
