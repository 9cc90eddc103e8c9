// Gemma 3's text models: Qwen3's layers with a norm after each branch too. Most layers have a sliding window
// and a RoPE of their own, and every gain is stored less 1.
#include <math.h>

#include "models/llama.h"

// The residual stream outgrows f16, in which a GPU may hand it to a GEMM, so it is kept times this power of
// two. Only norms read it, and they give the same if their epsilon follows.
#define RESIDUAL_SCALE 0x1p-9F

static void forward(Plan *plan, const ModelConfig *config, const ModelWeights *model) {
  const float epsilon = config->epsilon, residual_epsilon = epsilon * RESIDUAL_SCALE * RESIDUAL_SCALE;

  plan_embed(plan, model->embedding, model->embedding_level, NULL);
  for (int i = 0; i < config->shape.layers; i++) {
    const LayerWeights *layer = &model->layers[i];
    const Norm attention_norm = {layer->attention_gain, NULL, residual_epsilon, true};
    const Norm out_norm = {layer->out_gain, NULL, epsilon, true};
    const Norm mlp_norm = {layer->mlp_gain, NULL, residual_epsilon, true};
    const Norm down_norm = {layer->down_gain, NULL, epsilon, true};
    const Rope *rope = config->slides[i] ? &config->local_rope : &config->rope;
    const float *frequencies = config->slides[i] ? model->local_frequencies : model->frequencies;
    const Rotary rotary = {frequencies, layer->query_gain, layer->key_gain, epsilon};

    plan_qkv(plan, i, attention_norm, layer->qkv, layer->qkv_bias, rotary);
    plan_attention(plan, i, config->score_scale * rope->score_scale, family_window(config, i));
    plan_normed_add(plan, i, BUFFER_ATTENDED, layer->out, layer->out_bias, out_norm);

    plan_gated_up(plan, i, mlp_norm, layer->up, NULL, config->activation);
    plan_normed_add(plan, i, BUFFER_HIDDEN, layer->down, NULL, down_norm);
  }
  plan_logits(plan, (Norm){model->final_gain, NULL, residual_epsilon, true}, model->head, model->head_level);
  plan->sensitive_head = true;  // as in Llama
}

static const TensorSpec layer_tensors[] = {
    GAIN("input_layernorm", WIDTH, attention_gain, PLAIN, 0),
    LLAMA_ATTENTION_TENSORS,
    GAIN("post_attention_layernorm", WIDTH, out_gain, PLAIN, 0),

    GAIN("pre_feedforward_layernorm", WIDTH, mlp_gain, PLAIN, 0),
    MATRIX("mlp.gate_proj", HIDDEN, WIDTH, up, GATE_UP),
    MATRIX("mlp.up_proj", HIDDEN, WIDTH, up, GATE_UP),
    MATRIX("mlp.down_proj", WIDTH, HIDDEN, down, PLAIN),
    GAIN("post_feedforward_layernorm", WIDTH, down_gain, PLAIN, 0),
    {0},
};

static bool refuse_soft_cap(const Json *json, const char *key, Error *error) {
  return !json_field(json, key).value ||
         JSON_FAIL(error, ERROR_UNSUPPORTED, json, key, "soft caps are not supported");
}

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  static const LlamaDefaults defaults = {
      .layers = 26,
      .width = 2304,
      .hidden = 9216,
      .heads = 8,
      .head_size = 256,
      .vocabulary = 262208,
      .context = 131072,
      .epsilon = 1e-6F,
      .tied = true,
      .rope = {.theta = 1e6, .theta_key = "rope_theta", .by_layer_type = true}};
  static const RopeStyle local = {
      .theta = 1e4, .theta_key = "rope_local_base_freq", .by_layer_type = true, .local = true};
  double scalar = 256;
  int pattern = 6;
  if (!refuse_soft_cap(json, "attn_logit_softcapping", error) ||
      !refuse_soft_cap(json, "final_logit_softcapping", error) ||
      !llama_read_config(config, json, &defaults, error) || !family_read_rope(config, json, &local, error) ||
      !llama_read_biases(config, json, false, error) ||
      !config_get_positive(&scalar, json, "query_pre_attn_scalar", error) ||
      !json_get_int(&pattern, json, "sliding_window_pattern", 1, INT32_MAX, error)) {
    return false;
  }
  family_default_tokens(config, 2, 1);
  config->features |= WITH_HEAD_NORM;
  config->activation = ACTIVATION_GELU_TANH;
  config->score_scale = (float)(1 / sqrt(scalar));
  config->gain_offset = 1;
  config->embedding_scale = sqrtf((float)config->shape.width) * RESIDUAL_SCALE;
  config->branch_scale = RESIDUAL_SCALE;
  for (int i = 0; i < config->shape.layers; i++) config->slides[i] = (i + 1) % pattern != 0;
  return family_read_activation(config, json, "hidden_activation", error) &&
         llama_read_windows(config, json, 4096, error);
}

static const Preset presets[] = {
    {"gemma-3-1b", LLAMA_SHAPE(26, 1152, 6912, 4, 1, 262144, 32768, 1e6, true) "\"sliding_window\": 512}"},
    {0},
};

const Family gemma3_family = {
    LLAMA_CHECKPOINTS,  .name = "gemma3_text",          .architecture = "Gemma3ForCausalLM",
    .presets = presets, .layer_tensors = layer_tensors, .read_config = read_config,
    .forward = forward};
