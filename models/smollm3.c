// SmolLM3 is Llama with no RoPE in some layers.
#include "models/llama.h"

// Despite its name, no_rope_layers has a 1 for each layer with RoPE.
static bool read_rope_layers(ModelConfig *config, const Json *json, Error *error) {
  const Json list = json_field(json, "no_rope_layers");
  int interval = 4;
  if (!list.value && !json_get_int(&interval, json, "no_rope_layer_interval", 1, INT32_MAX, error))
    return false;
  for (int i = 0; i < config->shape.layers; i++) {
    const Json item = json_item(&list, (size_t)i);
    int rotates = (i + 1) % interval != 0;
    if (list.value && !item.value) {
      return JSON_FAIL(error, ERROR_FILE, &list, NULL, "must list a 0 or a 1 for each of the %d layers",
                       config->shape.layers);
    }
    if (!json_get_int(&rotates, &item, NULL, 0, 1, error)) return false;
    config->skips_rope[i] = !rotates;
    // Kernels that `tune` builds for the first layer serve all, and can leave RoPE out but not add it.
    if (rotates && config->skips_rope[0])
      return JSON_FAIL(error, ERROR_UNSUPPORTED, &list, NULL,
                       "RoPE in a later layer but not in the first is not supported");
  }
  return true;
}

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  static const LlamaDefaults defaults = {.layers = 36,
                                         .width = 2048,
                                         .hidden = 11008,
                                         .heads = 16,
                                         .vocabulary = 128256,
                                         .context = 32768,
                                         .epsilon = 1e-6F,
                                         .tied = true,
                                         .rope = LLAMA_ROPE(2e6)};
  if (!llama_read_config(config, json, &defaults, error)) return false;
  family_default_tokens(config, 128000, 128001);
  bool slides = false;
  if (!llama_read_biases(config, json, true, error) || !read_rope_layers(config, json, error) ||
      !json_get_bool(&slides, json, "use_sliding_window", error))
    return false;
  for (int i = 0; i < config->shape.layers; i++) config->slides[i] = slides && config->skips_rope[i];
  return llama_read_windows(config, json, 0, error);
}

const Family smollm3_family = {LLAMA_KIN, .name = "smollm3", .architecture = "SmolLM3ForCausalLM",
                               .layer_tensors = llama_layer_tensors, .read_config = read_config};
