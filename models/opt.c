// OPT has GPT-2's forward pass, with q, k and v apart and two unused rows at the start of its positions.
#include "models/gpt2.h"

static const TensorSpec model_tensors[] = {
    {"embed_tokens.weight", ROLE_EMBEDDING, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(embedding)},
    {"embed_positions.weight", ROLE_POSITIONS, EXTENT_POSITIONS, EXTENT_WIDTH, IN_MODEL(positions)},
    {"final_layer_norm.weight", ROLE_FINAL_GAIN, EXTENT_ONE, EXTENT_WIDTH, IN_MODEL(final_gain)},
    {"final_layer_norm.bias", ROLE_FINAL_BIAS, EXTENT_ONE, EXTENT_WIDTH, IN_MODEL(final_bias)},
    {"lm_head.weight", ROLE_HEAD, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(head)},
    {0},
};

static const TensorSpec layer_tensors[] = {
    LAYER_NORM("self_attn_layer_norm", attention_gain, attention_bias),
    MATRIX("self_attn.q_proj", WIDTH, WIDTH, qkv, PLAIN),
    MATRIX("self_attn.k_proj", WIDTH, WIDTH, qkv, PLAIN),
    MATRIX("self_attn.v_proj", WIDTH, WIDTH, qkv, PLAIN),
    BIAS("self_attn.q_proj", WIDTH, qkv_bias, PLAIN, WITH_QKV_BIAS),
    BIAS("self_attn.k_proj", WIDTH, qkv_bias, PLAIN, WITH_QKV_BIAS),
    BIAS("self_attn.v_proj", WIDTH, qkv_bias, PLAIN, WITH_QKV_BIAS),
    MATRIX("self_attn.out_proj", WIDTH, WIDTH, out, PLAIN),
    BIAS("self_attn.out_proj", WIDTH, out_bias, PLAIN, WITH_OUT_BIAS),

    LAYER_NORM("final_layer_norm", mlp_gain, mlp_bias),
    MATRIX("fc1", HIDDEN, WIDTH, up, PLAIN),
    BIAS("fc1", HIDDEN, up_bias, PLAIN, WITH_MLP_BIAS),
    MATRIX("fc2", WIDTH, HIDDEN, down, PLAIN),
    BIAS("fc2", WIDTH, down_bias, PLAIN, WITH_MLP_BIAS),
    {0},
};

static bool require_flag(const Json *json, const char *key, bool wanted, const char *variant, Error *error) {
  bool value = wanted;
  return json_get_bool(&value, json, key, error) &&
         (value == wanted || JSON_FAIL(error, ERROR_UNSUPPORTED, json, key, "%s is not supported", variant));
}

static bool refuse_variants(const Json *json, int width, Error *error) {
  int embedding_width = width;
  return require_flag(json, "do_layer_norm_before", true, "a norm after each sum, as in OPT-350M,", error) &&
         require_flag(json, "_remove_final_layer_norm", false, "a model without its last norm", error) &&
         require_flag(json, "layer_norm_elementwise_affine", true, "a norm without gains", error) &&
         json_get_int(&embedding_width, json, "word_embed_proj_dim", 1, MAX_WIDTH, error) &&
         (embedding_width == width ||
          JSON_FAIL(error, ERROR_UNSUPPORTED, json, "word_embed_proj_dim",
                    "differs from hidden_size, and a projected embedding (project_in) is not supported"));
}

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  *config = (ModelConfig){.family = config->family,
                          .shape = {.layers = 12, .width = 768, .heads = 12, .vocabulary = 50272},
                          .context = 2048,
                          .first_position = 2,
                          .hidden = 3072,
                          .epsilon = 1e-5F,
                          .activation = ACTIVATION_RELU,
                          .tied = true};
  bool has_biases = true;
  if (!family_read_sizes(config, json, "ffn_dim", error) ||
      !family_split_width(config, json, "num_attention_heads", "hidden_size", error) ||
      !json_get_bool(&has_biases, json, "enable_bias", error))
    return false;
  config->position_rows = config->first_position + config->context;
  config->features = has_biases ? WITH_QKV_BIAS | WITH_OUT_BIAS | WITH_MLP_BIAS : 0;
  family_default_tokens(config, 2, 2);
  return refuse_variants(json, config->shape.width, error) &&
         family_read_activation(config, json, "activation_function", error) &&
         json_get_bool(&config->tied, json, "tie_word_embeddings", error);
}

static const char *const prefixes[] = {"_orig_mod.", "module.", "model.", "decoder.", NULL};

const Family opt_family = {
    .name = "opt",
    .architecture = "OPTForCausalLM",
    .default_dtype = DTYPE_F16,
    .preset_dtype = DTYPE_F32,
    .prefixes = prefixes,
    .layer_prefix = "layers.",
    .model_tensors = model_tensors,
    .layer_tensors = layer_tensors,
    .bias_field = "enable_bias",
    .layers_field = "num_hidden_layers",
    .extent_fields = {[EXTENT_WIDTH] = "hidden_size",
                      [EXTENT_HIDDEN] = "ffn_dim",
                      [EXTENT_VOCABULARY] = "vocab_size",
                      [EXTENT_POSITIONS] = "max_position_embeddings + 2"},
    .read_config = read_config,
    .forward = gpt2_forward,
};
