// Llama: its forward pass, its tensors and its config.
#include "models/llama.h"

#include <math.h>
#include <string.h>

void llama_forward(Plan *plan, const ModelConfig *config, const ModelWeights *model) {
  const float epsilon = config->epsilon;

  plan_embed(plan, model->embedding, model->embedding_level, NULL);
  for (int i = 0; i < config->shape.layers; i++) {
    const LayerWeights *layer = &model->layers[i];
    const Norm attention_norm = {layer->attention_gain, NULL, epsilon, true};
    const Norm mlp_norm = {layer->mlp_gain, NULL, epsilon, true};
    const bool rotates = !config->skips_rope[i];
    const Rotary rotary = {rotates ? model->frequencies : NULL, layer->query_gain, layer->key_gain, epsilon};

    plan_qkv(plan, i, attention_norm, layer->qkv, layer->qkv_bias, rotary);
    plan_attention(plan, i, config->score_scale * (rotates ? config->rope.score_scale : 1),
                   family_window(config, i));
    plan_add(plan, i, BUFFER_ATTENDED, layer->out, layer->out_bias);

    plan_gated_up(plan, i, mlp_norm, layer->up, layer->up_bias, config->activation);
    plan_add(plan, i, BUFFER_HIDDEN, layer->down, layer->down_bias);
  }
  plan_logits(plan, (Norm){model->final_gain, NULL, epsilon, true}, model->head, model->head_level);
  // These models lose too much with 8-bit inputs everywhere, and the head wins back the most.
  plan->sensitive_head = true;
}

const TensorSpec llama_model_tensors[] = {
    {"embed_tokens.weight", ROLE_EMBEDDING, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(embedding)},
    {"norm.weight", ROLE_FINAL_GAIN, EXTENT_ONE, EXTENT_WIDTH, IN_MODEL(final_gain)},
    {"lm_head.weight", ROLE_HEAD, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(head)},
    {.name = "rotary_emb.inv_freq", .role = ROLE_SKIPPED},
    {.name = "v_head.summary.weight", .role = ROLE_SKIPPED},
    {.name = "v_head.summary.bias", .role = ROLE_SKIPPED},
    {0},
};

const TensorSpec llama_layer_tensors[] = {
    GAIN("input_layernorm", WIDTH, attention_gain, PLAIN, 0),
    LLAMA_ATTENTION_TENSORS,

    GAIN("post_attention_layernorm", WIDTH, mlp_gain, PLAIN, 0),
    MATRIX("mlp.gate_proj", HIDDEN, WIDTH, up, GATE_UP),
    MATRIX("mlp.up_proj", HIDDEN, WIDTH, up, GATE_UP),
    BIAS("mlp.gate_proj", HIDDEN, up_bias, GATE_UP, WITH_MLP_BIAS),
    BIAS("mlp.up_proj", HIDDEN, up_bias, GATE_UP, WITH_MLP_BIAS),
    MATRIX("mlp.down_proj", WIDTH, HIDDEN, down, PLAIN),
    BIAS("mlp.down_proj", WIDTH, down_bias, PLAIN, WITH_MLP_BIAS),

    // Older versions saved RoPE's frequencies, which follow from the config.
    {.name = "self_attn.rotary_emb.inv_freq", .role = ROLE_SKIPPED},
    {0},
};

// From torch.compile, DistributedDataParallel and the ForCausalLM classes.
const char *const llama_prefixes[] = {"_orig_mod.", "module.", "model.", NULL};

static bool read_heads(PlanShape *shape, const Json *json, Error *error) {
  if (!json_get_int(&shape->kv_heads, json, "num_key_value_heads", 1, MAX_WIDTH, error) ||
      !json_get_int(&shape->head_size, json, "head_dim", 1, MAX_WIDTH, error)) {
    return false;
  }
  if (!shape->kv_heads) shape->kv_heads = shape->heads;
  if (!shape->head_size) shape->head_size = shape->width / shape->heads;
  if (shape->heads % shape->kv_heads != 0) {
    return JSON_FAIL(error, ERROR_FILE, json, "num_key_value_heads",
                     "%d does not divide num_attention_heads, %d", shape->kv_heads, shape->heads);
  }
  return shape->head_size <= MAX_WIDTH / shape->heads ||
         JSON_FAIL(error, ERROR_UNSUPPORTED, json, "head_dim",
                   "%d heads of %d are above the limit of %d in all", shape->heads, shape->head_size,
                   MAX_WIDTH);
}

bool llama_read_config(ModelConfig *config, const Json *json, const LlamaDefaults *defaults, Error *error) {
  *config = (ModelConfig){.family = config->family,
                          .shape = {.layers = defaults->layers,
                                    .width = defaults->width,
                                    .heads = defaults->heads,
                                    .head_size = defaults->head_size,
                                    .vocabulary = defaults->vocabulary},
                          .context = defaults->context,
                          .hidden = defaults->hidden,
                          .epsilon = defaults->epsilon,
                          .activation = ACTIVATION_SILU,
                          .tied = defaults->tied,
                          .tokens = {.bos = -1}};
  if (!family_read_sizes(config, json, "intermediate_size", error) ||
      !read_heads(&config->shape, json, error) || !family_read_rope(config, json, &defaults->rope, error))
    return false;
  config->shape.sampleable = config->shape.vocabulary;
  config->score_scale = 1 / sqrtf((float)config->shape.head_size);
  return family_read_activation(config, json, "hidden_act", error) &&
         family_read_epsilon(config, json, "rms_norm_eps", error) &&
         json_get_bool(&config->tied, json, "tie_word_embeddings", error);
}

bool llama_read_biases(ModelConfig *config, const Json *json, bool with_mlp, Error *error) {
  bool attention = false, mlp = false;
  if (!json_get_bool(&attention, json, "attention_bias", error) ||
      (with_mlp && !json_get_bool(&mlp, json, "mlp_bias", error)))
    return false;
  config->features |= (attention ? WITH_QKV_BIAS | WITH_OUT_BIAS : 0) | (mlp ? WITH_MLP_BIAS : 0);
  return true;
}

static bool read_layer_types(ModelConfig *config, const Json *json, Error *error) {
  const Json types = json_field(json, "layer_types");
  if (!types.value) return true;
  if (!json_require(&types, NULL, json_type_array, error)) return false;
  for (size_t i = 0; i < json_count(&types); i++) {
    const Json item = json_item(&types, i);
    const char *type = "";
    if (!json_get_text(&type, NULL, &item, NULL, error)) return false;
    const bool slides = strcmp(type, "sliding_attention") == 0;
    if (i < MAX_LAYERS) config->slides[i] = slides;
    if (!slides && strcmp(type, "full_attention") != 0) {
      return JSON_FAIL(error, ERROR_UNSUPPORTED, &item, NULL,
                       "\"%s\" is not supported; supported: full_attention, sliding_attention",
                       json_excerpt(type).text);
    }
  }
  return json_count(&types) == (size_t)config->shape.layers ||
         JSON_FAIL(error, ERROR_FILE, &types, NULL, "must list a type for each of the %d layers",
                   config->shape.layers);
}

bool llama_read_windows(ModelConfig *config, const Json *json, int window, Error *error) {
  return read_layer_types(config, json, error) &&
         family_read_window(config, json, "sliding_window", window, error);
}

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  static const LlamaDefaults defaults = {.layers = 32,
                                         .width = 4096,
                                         .hidden = 11008,
                                         .heads = 32,
                                         .vocabulary = 32000,
                                         .context = 2048,
                                         .epsilon = 1e-6F,
                                         .rope = LLAMA_ROPE(1e4)};
  if (!llama_read_config(config, json, &defaults, error)) return false;
  family_default_tokens(config, 1, 2);
  return llama_read_biases(config, json, true, error);
}

// clang-format off
static const Preset presets[] = {
    {"smollm2-135m", LLAMA_SHAPE(30, 576, 1536, 9, 3, 49152, 8192, 1e5, true) "\"rms_norm_eps\": 1e-5}"},
    {"llama-3.2-1b", LLAMA_SHAPE(16, 2048, 8192, 32, 8, 128256, 131072, 5e5, true)
     "\"rms_norm_eps\": 1e-5, \"bos_token_id\": 128000, \"eos_token_id\": 128001, "
     "\"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 32, \"low_freq_factor\": 1, "
     "\"high_freq_factor\": 4, \"original_max_position_embeddings\": 8192}}"},
    {0},
};
// clang-format on

const Family llama_family = {LLAMA_KIN,
                             .name = "llama",
                             .architecture = "LlamaForCausalLM",
                             .presets = presets,
                             .layer_tensors = llama_layer_tensors,
                             .read_config = read_config};
