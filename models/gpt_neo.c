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

// Adds a list of kinds to the *count layers so far, `repeats` times.
static bool add_layers(ModelConfig *config, int *count, const Json *kinds, int repeats, Error *error) {
  if (!json_require(kinds, NULL, json_type_array, error)) return false;
  for (size_t i = 0; i < repeats * json_count(kinds) && *count <= MAX_LAYERS; i++, ++*count) {
    const Json item = json_item(kinds, i % json_count(kinds));
    const char *kind = "";
    if (!json_get_text(&kind, NULL, &item, NULL, error)) return false;
    const bool local = strcmp(kind, "local") == 0;
    if (!local && strcmp(kind, "global") != 0)
      return JSON_FAIL(error, ERROR_FILE, &item, NULL, "must be \"global\" or \"local\"");
    if (*count < MAX_LAYERS) config->slides[*count] = local;
  }
  return true;
}

// attention_layers lists each layer's kind. It is made from attention_types, a list of [[kind, ...],
// repeats]. Without either, every other layer is local.
static bool read_local_layers(ModelConfig *config, const Json *json, Error *error) {
  const Json listed = json_field(json, "attention_layers"), groups = json_field(json, "attention_types");
  for (int i = 0; i < config->shape.layers; i++) config->slides[i] = i % 2;
  if (!listed.value && !groups.value) return true;
  int count = 0;
  if (listed.value && !add_layers(config, &count, &listed, 1, error)) return false;
  for (size_t i = 0; !listed.value && i < json_count(&groups); i++) {
    const Json group = json_item(&groups, i), kinds = json_item(&group, 0), times = json_item(&group, 1);
    int repeats = 0;
    if (!json_get_int(&repeats, &times, NULL, 0, MAX_LAYERS, error) ||
        !add_layers(config, &count, &kinds, repeats, error))
      return false;
  }
  return count == config->shape.layers ||
         JSON_FAIL(error, ERROR_FILE, listed.value ? &listed : &groups, NULL,
                   "must give a kind for each of the %d layers", config->shape.layers);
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
  return read_local_layers(config, json, error) &&
         family_read_window(config, json, "window_size", 256, error) &&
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
