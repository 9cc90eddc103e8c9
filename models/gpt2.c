// GPT-2: its forward pass, its tensors and its config, with the names that transformers and nanoGPT use.
#include "models/gpt2.h"

void gpt2_forward(Plan *plan, const ModelConfig *config, const ModelWeights *model) {
  const float epsilon = config->epsilon, score_scale = config->score_scale;
  const float *positions = model->positions + (size_t)config->first_position * config->shape.width;

  plan_embed(plan, model->embedding, model->embedding_level, positions);
  for (int i = 0; i < config->shape.layers; i++) {
    const LayerWeights *layer = &model->layers[i];
    const Norm attention_norm = {layer->attention_gain, layer->attention_bias, epsilon, false};
    const Norm mlp_norm = {layer->mlp_gain, layer->mlp_bias, epsilon, false};

    plan_qkv(plan, i, attention_norm, layer->qkv, layer->qkv_bias, (Rotary){0});
    plan_attention(plan, i, config->scale_by_layer ? score_scale / (float)(i + 1) : score_scale,
                   family_window(config, i));
    plan_add(plan, i, BUFFER_ATTENDED, layer->out, layer->out_bias);

    plan_up(plan, i, mlp_norm, layer->up, layer->up_bias, config->activation);
    plan_add(plan, i, BUFFER_HIDDEN, layer->down, layer->down_bias);
  }
  plan_logits(plan, (Norm){model->final_gain, model->final_bias, epsilon, false}, model->head,
              model->head_level);
}

const TensorSpec gpt2_model_tensors[] = {
    {"wte.weight", ROLE_EMBEDDING, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(embedding)},
    {"wpe.weight", ROLE_POSITIONS, EXTENT_POSITIONS, EXTENT_WIDTH, IN_MODEL(positions)},
    {"ln_f.weight", ROLE_FINAL_GAIN, EXTENT_ONE, EXTENT_WIDTH, IN_MODEL(final_gain)},
    {"ln_f.bias", ROLE_FINAL_BIAS, EXTENT_ONE, EXTENT_WIDTH, IN_MODEL(final_bias)},
    {"lm_head.weight", ROLE_HEAD, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(head)},
    // Second heads from training, which leave the logits alone.
    {.name = "multiple_choice_head.summary.weight", .role = ROLE_SKIPPED},
    {.name = "multiple_choice_head.summary.bias", .role = ROLE_SKIPPED},
    {.name = "v_head.summary.weight", .role = ROLE_SKIPPED},
    {.name = "v_head.summary.bias", .role = ROLE_SKIPPED},
    {0},
};

static const TensorSpec layer_tensors[] = {
    {"ln_1.weight", ROLE_GAIN, EXTENT_ONE, EXTENT_WIDTH, IN_LAYER(attention_gain)},
    {"ln_1.bias", ROLE_BIAS, EXTENT_ONE, EXTENT_WIDTH, IN_LAYER(attention_bias)},
    {"attn.c_attn.weight", ROLE_MATRIX, EXTENT_QKV, EXTENT_WIDTH, IN_LAYER(qkv)},
    {"attn.c_attn.bias", ROLE_BIAS, EXTENT_ONE, EXTENT_QKV, IN_LAYER(qkv_bias)},
    {"attn.c_proj.weight", ROLE_MATRIX, EXTENT_WIDTH, EXTENT_WIDTH, IN_LAYER(out)},
    {"attn.c_proj.bias", ROLE_BIAS, EXTENT_ONE, EXTENT_WIDTH, IN_LAYER(out_bias)},
    {"ln_2.weight", ROLE_GAIN, EXTENT_ONE, EXTENT_WIDTH, IN_LAYER(mlp_gain)},
    {"ln_2.bias", ROLE_BIAS, EXTENT_ONE, EXTENT_WIDTH, IN_LAYER(mlp_bias)},
    {"mlp.c_fc.weight", ROLE_MATRIX, EXTENT_HIDDEN, EXTENT_WIDTH, IN_LAYER(up)},
    {"mlp.c_fc.bias", ROLE_BIAS, EXTENT_ONE, EXTENT_HIDDEN, IN_LAYER(up_bias)},
    {"mlp.c_proj.weight", ROLE_MATRIX, EXTENT_WIDTH, EXTENT_HIDDEN, IN_LAYER(down)},
    {"mlp.c_proj.bias", ROLE_BIAS, EXTENT_ONE, EXTENT_WIDTH, IN_LAYER(down_bias)},
    // The causal mask and its fill value, which older versions saved.
    {.name = "attn.bias", .role = ROLE_SKIPPED},
    {.name = "attn.masked_bias", .role = ROLE_SKIPPED},
    {0},
};

static bool read_sizes(ModelConfig *config, const Json *json, Error *error) {
  PlanShape *shape = &config->shape;
  if (!json_get_int(&shape->vocabulary, json, "vocab_size", 1, MAX_VOCABULARY, error) ||
      !config_get_size(&shape->width, json, "n_embd", "hidden_size", MAX_WIDTH, error) ||
      !config_get_size(&shape->heads, json, "n_head", "num_attention_heads", MAX_WIDTH, error) ||
      !config_get_size(&shape->layers, json, "n_layer", "num_hidden_layers", MAX_LAYERS, error) ||
      !config_get_size(&config->context, json, "n_positions", "max_position_embeddings", MAX_CONTEXT,
                       error)) {
    return false;
  }
  config->position_rows = config->context;
  config->hidden = 4 * shape->width;
  return family_split_width(config, json, "n_head", "n_embd", error) &&
         json_get_int(&config->hidden, json, "n_inner", 1, MAX_HIDDEN, error);
}

static bool refuse_variants(const Json *json, Error *error) {
  bool cross_attention = false;
  if (!json_get_bool(&cross_attention, json, "add_cross_attention", error)) return false;
  if (cross_attention) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, json, "add_cross_attention",
                     "this is the decoder of an encoder-decoder model, which is not supported");
  }
  const Json pruned = json_field(json, "pruned_heads");
  return json_count(&pruned) == 0 || JSON_FAIL(error, ERROR_UNSUPPORTED, &pruned, NULL,
                                               "pruned heads are not supported; use the unpruned model");
}

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  *config =
      (ModelConfig){.family = config->family,
                    .shape = {.layers = 12, .width = 768, .heads = 12, .vocabulary = GPT2_END_OF_TEXT + 1},
                    .context = 1024,
                    .epsilon = 1e-5F,
                    .activation = ACTIVATION_GELU_TANH,
                    .tied = true};
  bool is_scaled = true;
  if (!refuse_variants(json, error) || !read_sizes(config, json, error) ||
      !json_get_bool(&is_scaled, json, "scale_attn_weights", error))
    return false;
  if (!is_scaled) config->score_scale = 1;
  family_default_tokens(config, GPT2_END_OF_TEXT, GPT2_END_OF_TEXT);
  return family_read_activation(config, json, "activation_function", error) &&
         family_read_epsilon(config, json, "layer_norm_epsilon", error) &&
         json_get_bool(&config->scale_by_layer, json, "scale_attn_by_inverse_layer_idx", error) &&
         json_get_bool(&config->tied, json, "tie_word_embeddings", error);
}

static const Preset presets[] = {
    {"gpt2", "{}"},
    {"gpt2-medium", "{\"n_layer\": 24, \"n_embd\": 1024, \"n_head\": 16}"},
    {"gpt2-large", "{\"n_layer\": 36, \"n_embd\": 1280, \"n_head\": 20}"},
    {"gpt2-xl", "{\"n_layer\": 48, \"n_embd\": 1600, \"n_head\": 25}"},
    {0},
};

// From torch.compile, DistributedDataParallel and GPT2LMHeadModel.
const char *const gpt2_prefixes[] = {"_orig_mod.", "module.", "transformer.", NULL};

const Family gpt2_family = {
    .name = "gpt2",
    .architecture = "GPT2LMHeadModel",
    .default_dtype = DTYPE_F16,
    .preset_dtype = DTYPE_F32,
    .presets = presets,
    .prefixes = gpt2_prefixes,
    .layer_prefix = "h.",
    .model_tensors = gpt2_model_tensors,
    .layer_tensors = layer_tensors,
    .either_layout = true,
    .layers_field = "n_layer",
    .extent_fields = {[EXTENT_WIDTH] = "n_embd",
                      [EXTENT_QKV] = "n_embd",
                      [EXTENT_HIDDEN] = "n_inner",
                      [EXTENT_VOCABULARY] = "vocab_size",
                      [EXTENT_POSITIONS] = "n_positions"},
    .read_config = read_config,
    .forward = gpt2_forward,
};
