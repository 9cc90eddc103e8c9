// GPT-NeoX, which Pythia is: LayerNorm, RoPE on part of each head, and an MLP beside attention.
#include "models/family.h"

static void forward(Plan *plan, const ModelConfig *config, const ModelWeights *model) {
  const float epsilon = config->epsilon;

  plan_embed(plan, model->embedding, model->embedding_level, NULL);
  for (int i = 0; i < config->shape.layers; i++) {
    const LayerWeights *layer = &model->layers[i];
    const Norm attention_norm = {layer->attention_gain, layer->attention_bias, epsilon, false};
    const Norm mlp_norm = {layer->mlp_gain, layer->mlp_bias, epsilon, false};

    plan_qkv(plan, i, attention_norm, layer->qkv, layer->qkv_bias,
             (Rotary){.frequencies = model->frequencies});
    plan_attention(plan, i, config->score_scale * config->rope.score_scale, 0);
    // With a parallel residual, the MLP reads it before attention adds to it.
    if (!config->parallel_residual) plan_add(plan, i, BUFFER_ATTENDED, layer->out, layer->out_bias);
    plan_up(plan, i, mlp_norm, layer->up, layer->up_bias, config->activation);
    if (config->parallel_residual) plan_add(plan, i, BUFFER_ATTENDED, layer->out, layer->out_bias);
    plan_add(plan, i, BUFFER_HIDDEN, layer->down, layer->down_bias);
  }
  plan_logits(plan, (Norm){model->final_gain, model->final_bias, epsilon, false}, model->head,
              model->head_level);
  // Large queries magnify any error in the keys.
  plan->sensitive_qkv = true;
}

static const TensorSpec model_tensors[] = {
    {"embed_in.weight", ROLE_EMBEDDING, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(embedding)},
    {"final_layer_norm.weight", ROLE_FINAL_GAIN, EXTENT_ONE, EXTENT_WIDTH, IN_MODEL(final_gain)},
    {"final_layer_norm.bias", ROLE_FINAL_BIAS, EXTENT_ONE, EXTENT_WIDTH, IN_MODEL(final_bias)},
    {"embed_out.weight", ROLE_HEAD, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(head),
     .alias = "lm_head.weight"},
    {0},
};

#define BY_HEAD .per_head_slices = 3, ROTARY(QUERIES_AND_KEYS)

static const TensorSpec layer_tensors[] = {
    LAYER_NORM("input_layernorm", attention_gain, attention_bias),
    MATRIX("attention.query_key_value", QKV, WIDTH, qkv, BY_HEAD),
    BIAS("attention.query_key_value", QKV, qkv_bias, BY_HEAD, WITH_QKV_BIAS),
    MATRIX("attention.dense", WIDTH, WIDTH, out, PLAIN),
    BIAS("attention.dense", WIDTH, out_bias, PLAIN, WITH_OUT_BIAS),

    LAYER_NORM("post_attention_layernorm", mlp_gain, mlp_bias),
    MATRIX("mlp.dense_h_to_4h", HIDDEN, WIDTH, up, PLAIN),
    BIAS("mlp.dense_h_to_4h", HIDDEN, up_bias, PLAIN, 0),
    MATRIX("mlp.dense_4h_to_h", WIDTH, HIDDEN, down, PLAIN),
    BIAS("mlp.dense_4h_to_h", WIDTH, down_bias, PLAIN, 0),

    // Older versions saved the causal mask, its fill value and RoPE's frequencies.
    {.name = "attention.bias", .role = ROLE_SKIPPED},
    {.name = "attention.masked_bias", .role = ROLE_SKIPPED},
    {.name = "attention.rotary_emb.inv_freq", .role = ROLE_SKIPPED},
    {0},
};

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  static const RopeStyle rope = {
      .theta = 1e4, .theta_key = "rotary_emb_base", .share = 0.25, .share_key = "rotary_pct"};
  *config = (ModelConfig){.family = config->family,
                          .shape = {.layers = 44, .width = 6144, .heads = 64, .vocabulary = 50432},
                          .context = 2048,
                          .hidden = 24576,
                          .epsilon = 1e-5F,
                          .activation = ACTIVATION_GELU_ERF,
                          .parallel_residual = true};
  bool has_biases = true;
  if (!family_read_sizes(config, json, "intermediate_size", error) ||
      !family_split_width(config, json, "num_attention_heads", "hidden_size", error) ||
      !json_get_bool(&has_biases, json, "attention_bias", error))
    return false;
  config->features = has_biases ? WITH_QKV_BIAS | WITH_OUT_BIAS : 0;
  family_default_tokens(config, 0, 2);
  return family_read_rope(config, json, &rope, error) &&
         family_read_activation(config, json, "hidden_act", error) &&
         family_read_epsilon(config, json, "layer_norm_eps", error) &&
         json_get_bool(&config->parallel_residual, json, "use_parallel_residual", error) &&
         json_get_bool(&config->tied, json, "tie_word_embeddings", error);
}

static const Preset presets[] = {
    {"pythia-160m",
     "{\"num_hidden_layers\": 12, \"hidden_size\": 768, \"intermediate_size\": 3072, "
     "\"num_attention_heads\": 12, \"vocab_size\": 50304, \"eos_token_id\": 0}"},
    {0},
};

static const char *const prefixes[] = {"_orig_mod.", "module.", "gpt_neox.", NULL};

const Family gpt_neox_family = {
    .name = "gpt_neox",
    .architecture = "GPTNeoXForCausalLM",
    .default_dtype = DTYPE_F16,
    .preset_dtype = DTYPE_F32,
    .presets = presets,
    .prefixes = prefixes,
    .layer_prefix = "layers.",
    .model_tensors = model_tensors,
    .layer_tensors = layer_tensors,
    .centres_keys = true,
    .layers_field = "num_hidden_layers",
    .extent_fields = {[EXTENT_WIDTH] = "hidden_size",
                      [EXTENT_QKV] = "hidden_size",
                      [EXTENT_HIDDEN] = "intermediate_size",
                      [EXTENT_VOCABULARY] = "vocab_size"},
    .read_config = read_config,
    .forward = forward,
};
