// Granite is Llama with four multipliers, none of which touches a matrix or costs a kernel.
#include <float.h>
#include <math.h>

#include "models/llama.h"

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  static const LlamaDefaults defaults = {.layers = 32,
                                         .width = 4096,
                                         .hidden = 11008,
                                         .heads = 32,
                                         .vocabulary = 32000,
                                         .context = 2048,
                                         .epsilon = 1e-6F,
                                         .rope = LLAMA_ROPE(1e4)};
  double embedding = 1, residual = 1, attention = 1, logits = 1;
  if (!llama_read_config(config, json, &defaults, error) || !llama_read_biases(config, json, true, error) ||
      !config_get_positive(&embedding, json, "embedding_multiplier", error) ||
      !config_get_positive(&residual, json, "residual_multiplier", error) ||
      !config_get_positive(&attention, json, "attention_multiplier", error) ||
      !config_get_positive(&logits, json, "logits_scaling", error)) {
    return false;
  }
  family_default_tokens(config, 1, 2);
  config->score_scale = (float)attention;
  config->logit_scale = (float)(1 / logits);
  // The residual stream is kept divided by the branches' multiplier, so that they add as they are. Only norms
  // read it, and they give the same if their epsilon follows.
  config->embedding_scale = (float)(embedding / residual);
  config->epsilon = (float)fmin(config->epsilon / (residual * residual), FLT_MAX);
  return true;
}

const Family granite_family = {LLAMA_KIN, .name = "granite", .architecture = "GraniteForCausalLM",
                               .layer_tensors = llama_layer_tensors, .read_config = read_config};
