// Qwen2 is Llama with biases on q, k and v, and Qwen3 is Llama with a norm on each head of q and k.
#include "models/llama.h"

static bool read_shared(ModelConfig *config, const Json *json, int head_size, Error *error) {
  const LlamaDefaults defaults = {.layers = 32,
                                  .width = 4096,
                                  .hidden = 22016,
                                  .heads = 32,
                                  .head_size = head_size,
                                  .vocabulary = 151936,
                                  .context = 32768,
                                  .epsilon = 1e-6F,
                                  .rope = LLAMA_ROPE(1e4)};
  bool slides = false;
  int full_layers = 28;
  if (!llama_read_config(config, json, &defaults, error) ||
      !json_get_bool(&slides, json, "use_sliding_window", error) ||
      (slides && !json_get_int(&full_layers, json, "max_window_layers", 0, INT32_MAX, error)))
    return false;
  for (int i = full_layers; i < config->shape.layers; i++) config->slides[i] = slides;
  return llama_read_windows(config, json, 4096, error);
}

static bool read_qwen2(ModelConfig *config, const Json *json, Error *error) {
  if (!read_shared(config, json, 0, error)) return false;
  config->features = WITH_QKV_BIAS;
  return true;
}

static bool read_qwen3(ModelConfig *config, const Json *json, Error *error) {
  if (!read_shared(config, json, 128, error)) return false;
  config->features = WITH_HEAD_NORM;
  return llama_read_biases(config, json, false, error);
}

#define QWEN_TOKENS "\"bos_token_id\": 151643, \"eos_token_id\": 151643}"

static const Preset qwen2_presets[] = {
    {"qwen2.5-0.5b", LLAMA_SHAPE(24, 896, 4864, 14, 2, 151936, 32768, 1e6, true) QWEN_TOKENS},
    {"qwen2.5-1.5b", LLAMA_SHAPE(28, 1536, 8960, 12, 2, 151936, 131072, 1e6, true) QWEN_TOKENS},
    {0},
};
static const Preset qwen3_presets[] = {
    {"qwen3-0.6b", LLAMA_SHAPE(28, 1024, 3072, 16, 8, 151936, 40960, 1e6, true) QWEN_TOKENS},
    {"qwen3-4b", LLAMA_SHAPE(36, 2560, 9728, 32, 8, 151936, 40960, 1e6, true) QWEN_TOKENS},
    {"qwen3-8b", LLAMA_SHAPE(36, 4096, 12288, 32, 8, 151936, 40960, 1e6, false) QWEN_TOKENS},
    {0},
};

const Family qwen2_family = {LLAMA_KIN,
                             .name = "qwen2",
                             .architecture = "Qwen2ForCausalLM",
                             .presets = qwen2_presets,
                             .layer_tensors = llama_layer_tensors,
                             .read_config = read_qwen2};
const Family qwen3_family = {LLAMA_KIN,
                             .name = "qwen3",
                             .architecture = "Qwen3ForCausalLM",
                             .presets = qwen3_presets,
                             .layer_tensors = llama_layer_tensors,
                             .read_config = read_qwen3};
