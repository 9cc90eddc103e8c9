// GPT-Neo, which the TinyStories models are, has GPT-2's forward pass. Its q, k and v are apart and have no
// biases, its scores are not scaled, and its local layers have a sliding window.
#include <string.h>

#include "models/gpt2.h"

static const TensorSpec layer_tensors[] = {
    LAYER_NORM("ln_1", attention_gain, attention_bias),
    MATRIX("attn.attention.q_proj", WIDTH, WIDTH, qkv, PLAIN),
    MATRIX("attn.attention.k_proj", WIDTH, WIDTH, qkv, PLAIN),
    MATRIX("attn.attention.v_proj", WIDTH, WIDTH, qkv, PLAIN),
    MATRIX("attn.attention.out_proj", WIDTH, WIDTH, out, PLAIN),
    BIAS("attn.attention.out_proj", WIDTH, out_bias, PLAIN, 0),

    LAYER_NORM("ln_2", mlp_gain, mlp_bias),
    MATRIX("mlp.c_fc", HIDDEN, WIDTH, up, PLAIN),
    BIAS("mlp.c_fc", HIDDEN, up_bias, PLAIN, 0),
    MATRIX("mlp.c_proj", WIDTH, HIDDEN, down, PLAIN),
    BIAS("mlp.c_proj", WIDTH, down_bias, PLAIN, 0),

    // The mask and its fill value, which older versions saved.
    {.name = "attn.attention.bias", .role = ROLE_SKIPPED},
    {.name = "attn.attention.masked_bias", .role = ROLE_SKIPPED},
    {0},
};

// attention_types is a list of [[kind, ...], repeats], from which attention_layers is made. Without either,
// every other layer is local.
static bool has_local_layer(const Json *json) {
  json_object *types = json_field(json, "attention_types").value,
              *layers = json_field(json, "attention_layers").value;
  const char *grouped = json_object_to_json_string(types), *listed = json_object_to_json_string(layers);
  return !types || !grouped || !listed || strstr(grouped, "local") || strstr(listed, "local");
}

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  *config =
      (ModelConfig){.family = config->family,
                    .shape = {.layers = 24, .width = 2048, .heads = 16, .vocabulary = GPT2_END_OF_TEXT + 1},
                    .context = 2048,
                    .epsilon = 1e-5F,
                    .activation = ACTIVATION_GELU_TANH,
                    .tied = true};
  PlanShape *shape = &config->shape;
  if (!family_read_sizes(config, json, "intermediate_size", error) ||
      !config_get_size(&shape->layers, json, "num_layers", "num_hidden_layers", MAX_LAYERS, error) ||
      !config_get_size(&shape->heads, json, "num_heads", "num_attention_heads", MAX_WIDTH, error) ||
      !family_split_width(config, json, "num_heads", "hidden_size", error))
    return false;
  if (!config->hidden) config->hidden = 4 * shape->width;
  config->position_rows = config->context;
  config->score_scale = 1;
  family_default_tokens(config, GPT2_END_OF_TEXT, GPT2_END_OF_TEXT);
  return (!has_local_layer(json) || family_read_window(config, json, "window_size", 256, error)) &&
         family_read_activation(config, json, "activation_function", error) &&
         family_read_epsilon(config, json, "layer_norm_epsilon", error) &&
         json_get_bool(&config->tied, json, "tie_word_embeddings", error);
}

const Family gpt_neo_family = {
    .name = "gpt_neo",
    .architecture = "GPTNeoForCausalLM",
    .default_dtype = DTYPE_F16,
    .preset_dtype = DTYPE_F32,
    .prefixes = gpt2_prefixes,
    .layer_prefix = "h.",
    .model_tensors = gpt2_model_tensors,
    .layer_tensors = layer_tensors,
    .layers_field = "num_layers",
    .extent_fields = {[EXTENT_WIDTH] = "hidden_size",
                      [EXTENT_HIDDEN] = "intermediate_size",
                      [EXTENT_VOCABULARY] = "vocab_size",
                      [EXTENT_POSITIONS] = "max_position_embeddings"},
    .read_config = read_config,
    .forward = gpt2_forward,
};
