// Phi-3 is Llama with q, k and v in one tensor, and gate and up in another. RoPE may turn only part of a
// head.
#include "models/llama.h"

static const TensorSpec layer_tensors[] = {
    GAIN("input_layernorm", WIDTH, attention_gain, PLAIN, 0),
    MATRIX("self_attn.qkv_proj", QKV, WIDTH, qkv, ROTARY(QUERIES_AND_KEYS)),
    MATRIX("self_attn.o_proj", WIDTH, QUERIES, out, PLAIN),
    GAIN("post_attention_layernorm", WIDTH, mlp_gain, PLAIN, 0),
    MATRIX("mlp.gate_up_proj", GATE_AND_UP, WIDTH, up, GATE_UP),
    MATRIX("mlp.down_proj", WIDTH, HIDDEN, down, PLAIN),
    {0},
};

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  static const LlamaDefaults defaults = {.layers = 32,
                                         .width = 3072,
                                         .hidden = 8192,
                                         .heads = 32,
                                         .vocabulary = 32064,
                                         .context = 4096,
                                         .epsilon = 1e-5F,
                                         .rope = {.theta = 1e4,
                                                  .theta_key = "rope_theta",
                                                  .share = 1,
                                                  .share_key = "partial_rotary_factor",
                                                  .trained_context = 4096,
                                                  .yarn_is_long = true}};
  if (!llama_read_config(config, json, &defaults, error)) return false;
  family_default_tokens(config, 1, 32000);
  for (int i = 0; i < config->shape.layers; i++) config->slides[i] = true;
  return family_read_window(config, json, "sliding_window", 0, error);
}

const Family phi3_family = {LLAMA_KIN, .name = "phi3", .architecture = "Phi3ForCausalLM",
                            .layer_tensors = layer_tensors, .read_config = read_config};
