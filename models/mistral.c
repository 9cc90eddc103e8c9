// Mistral is Llama with no biases, and with a sliding window unless the config says null.
#include "models/llama.h"

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  static const LlamaDefaults defaults = {.layers = 32,
                                         .width = 4096,
                                         .hidden = 14336,
                                         .heads = 32,
                                         .vocabulary = 32000,
                                         .context = 131072,
                                         .epsilon = 1e-6F,
                                         .rope = LLAMA_ROPE(1e4)};
  if (!llama_read_config(config, json, &defaults, error)) return false;
  family_default_tokens(config, 1, 2);
  for (int i = 0; i < config->shape.layers; i++) config->slides[i] = true;
  return llama_read_windows(config, json, 4096, error);
}

const Family mistral_family = {LLAMA_KIN,
                               .name = "mistral",
                               .architecture = "MistralForCausalLM",
                               .bias_field = "model_type",
                               .layer_tensors = llama_layer_tensors,
                               .read_config = read_config};
