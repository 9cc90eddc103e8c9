// Llama and its close kin, Qwen2 (biases on q, k and v) and Qwen3 (a norm on each head of q and k): their
// forward pass, their tensors and their configs.
#include <math.h>
#include <string.h>

#include "models/family.h"

static void forward(Plan *plan, const ModelConfig *config, const ModelWeights *model) {
  const float epsilon = config->epsilon;

  plan_embed(plan, model->embedding, model->embedding_level, NULL);
  for (int i = 0; i < config->shape.layers; i++) {
    const LayerWeights *layer = &model->layers[i];
    const Norm attention_norm = {layer->attention_gain, NULL, epsilon, true};
    const Norm mlp_norm = {layer->mlp_gain, NULL, epsilon, true};
    const Rotary rotary = {model->frequencies, layer->query_gain, layer->key_gain, epsilon};

    plan_qkv(plan, i, attention_norm, layer->qkv, layer->qkv_bias, rotary);
    plan_attention(plan, i, 1 / sqrtf((float)config->shape.head_size));
    plan_add(plan, i, BUFFER_ATTENDED, layer->out, layer->out_bias);

    plan_gated_up(plan, i, mlp_norm, layer->up, layer->up_bias, config->activation);
    plan_add(plan, i, BUFFER_HIDDEN, layer->down, layer->down_bias);
  }
  plan_logits(plan, (Norm){model->final_gain, NULL, epsilon, true}, model->head, model->head_level);
  // These models lose too much with 8-bit inputs everywhere, and the head wins back the most.
  plan->sensitive_head = true;
}

// Every step rounds to f32 where transformers' does, since positions multiply any difference.
static float frequency(const ModelConfig *config, int pair) {
  const Rope *rope = &config->rope;
  const float exponent = (float)(2 * pair) / (float)rope->width, factor = (float)rope->factor;
  const float plain = 1 / (float)pow((double)(float)rope->theta, (double)exponent);
  const float wavelength = 1 / plain * 6.28318530717958648F;
  if (!rope->trained_context || wavelength > (float)(rope->trained_context / rope->low))
    return plain / factor;
  if (wavelength < (float)(rope->trained_context / rope->high)) return plain;
  const float turns = 1 / wavelength * (float)rope->trained_context;
  const float kept = (turns - (float)rope->low) / (float)(rope->high - rope->low);
  return (1 - kept) * plain / factor + kept * plain;
}

static const TensorSpec model_tensors[] = {
    {"embed_tokens.weight", ROLE_EMBEDDING, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(embedding)},
    {"norm.weight", ROLE_FINAL_GAIN, EXTENT_ONE, EXTENT_WIDTH, IN_MODEL(final_gain)},
    {"lm_head.weight", ROLE_HEAD, EXTENT_VOCABULARY, EXTENT_WIDTH, IN_MODEL(head)},
    {.name = "rotary_emb.inv_freq", .role = ROLE_SKIPPED},
    {.name = "v_head.summary.weight", .role = ROLE_SKIPPED},
    {.name = "v_head.summary.bias", .role = ROLE_SKIPPED},
    {0},
};

// clang-format off
#define PLAIN 0
#define ROTARY(extent) .rotary = EXTENT_##extent
#define GATE_UP .interleaved_slices = 2
#define MATRIX(name, rows, columns, member, row_map) \
  {name ".weight", ROLE_MATRIX, EXTENT_##rows, EXTENT_##columns, IN_LAYER(member), .map = {row_map}}
#define BIAS(name, size, member, row_map, feature) \
  {name ".bias", ROLE_BIAS, EXTENT_ONE, EXTENT_##size, IN_LAYER(member), .map = {row_map}, .needs = (feature)}
#define GAIN(name, size, member, row_map, feature) \
  {name ".weight", ROLE_GAIN, EXTENT_ONE, EXTENT_##size, IN_LAYER(member), .map = {row_map}, .needs = (feature)}

static const TensorSpec layer_tensors[] = {
    GAIN("input_layernorm", WIDTH, attention_gain, PLAIN, 0),
    MATRIX("self_attn.q_proj", QUERIES, WIDTH, qkv, ROTARY(QUERIES)),
    MATRIX("self_attn.k_proj", KEYS, WIDTH, qkv, ROTARY(KEYS)),
    MATRIX("self_attn.v_proj", KEYS, WIDTH, qkv, PLAIN),
    BIAS("self_attn.q_proj", QUERIES, qkv_bias, ROTARY(QUERIES), WITH_QKV_BIAS),
    BIAS("self_attn.k_proj", KEYS, qkv_bias, ROTARY(KEYS), WITH_QKV_BIAS),
    BIAS("self_attn.v_proj", KEYS, qkv_bias, PLAIN, WITH_QKV_BIAS),
    GAIN("self_attn.q_norm", HEAD, query_gain, ROTARY(HEAD), WITH_HEAD_NORM),
    GAIN("self_attn.k_norm", HEAD, key_gain, ROTARY(HEAD), WITH_HEAD_NORM),
    MATRIX("self_attn.o_proj", WIDTH, QUERIES, out, PLAIN),
    BIAS("self_attn.o_proj", WIDTH, out_bias, PLAIN, WITH_OUT_BIAS),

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
// clang-format on

static bool read_sizes(ModelConfig *config, const Json *json, Error *error) {
  PlanShape *shape = &config->shape;
  if (!json_get_int(&shape->vocabulary, json, "vocab_size", 1, MAX_VOCABULARY, error) ||
      !json_get_int(&shape->width, json, "hidden_size", 1, MAX_WIDTH, error) ||
      !json_get_int(&config->hidden, json, "intermediate_size", 1, MAX_HIDDEN, error) ||
      !json_get_int(&shape->layers, json, "num_hidden_layers", 1, MAX_LAYERS, error) ||
      !json_get_int(&config->context, json, "max_position_embeddings", 1, MAX_CONTEXT, error) ||
      !json_get_int(&shape->heads, json, "num_attention_heads", 1, MAX_WIDTH, error) ||
      !json_get_int(&shape->kv_heads, json, "num_key_value_heads", 1, MAX_WIDTH, error) ||
      !json_get_int(&shape->head_size, json, "head_dim", 1, MAX_WIDTH, error)) {
    return false;
  }
  shape->sampleable = shape->vocabulary;
  if (!shape->kv_heads) shape->kv_heads = shape->heads;
  if (!shape->head_size) shape->head_size = shape->width / shape->heads;
  if (shape->heads % shape->kv_heads != 0) {
    return JSON_FAIL(error, ERROR_FILE, json, "num_key_value_heads",
                     "%d does not divide num_attention_heads, %d", shape->kv_heads, shape->heads);
  }
  if (shape->head_size == 0 || shape->head_size % 2 != 0) {
    return JSON_FAIL(error, ERROR_FILE, json, "head_dim",
                     "comes to %d, but RoPE needs a positive even number", shape->head_size);
  }
  return shape->head_size <= MAX_WIDTH / shape->heads ||
         JSON_FAIL(error, ERROR_UNSUPPORTED, json, "head_dim",
                   "%d heads of %d are above the limit of %d in all", shape->heads, shape->head_size,
                   MAX_WIDTH);
}

// The range keeps every angle finite in f32. A value of 0 has no default.
static bool read_positive(double *value, const Json *json, const char *key, Error *error) {
  if (!json_get_double(value, json, key, error)) return false;
  return (*value >= 1e-6 && *value <= 1e18) ||
         JSON_FAIL(error, ERROR_FILE, json, key, "must be a number from 1e-6 to 1e18");
}

static bool read_llama3_rope(ModelConfig *config, const Json *json, const Json *fields, Error *error) {
  static const char trained[] = "original_max_position_embeddings";
  Rope *rope = &config->rope;
  rope->trained_context = config->context;
  return read_positive(&rope->low, fields, "low_freq_factor", error) &&
         read_positive(&rope->high, fields, "high_freq_factor", error) &&
         json_get_int(&rope->trained_context, fields, trained, 1, MAX_CONTEXT, error) &&
         json_get_int(&rope->trained_context, json, trained, 1, MAX_CONTEXT, error) &&
         (rope->high - rope->low >= 1e-6 ||
          JSON_FAIL(error, ERROR_FILE, fields, "high_freq_factor", "must be above low_freq_factor"));
}

static bool refuse_rope_variants(const Json *json, Error *error) {
  double share = 1;
  bool interleaved = false;
  if (!json_get_double(&share, json, "partial_rotary_factor", error) ||
      !json_get_bool(&interleaved, json, "rope_interleaved", error)) {
    return false;
  }
  const char *key = share != 1                                 ? "partial_rotary_factor"
                    : interleaved                              ? "rope_interleaved"
                    : json_field(json, "full_attention").value ? "full_attention"
                                                               : NULL;
  return !key || JSON_FAIL(error, ERROR_UNSUPPORTED, json, key, "this form of RoPE is not supported");
}

// transformers 4 writes rope_theta and rope_scaling; 5 writes both within rope_parameters.
static bool read_rope(ModelConfig *config, const Json *json, Error *error) {
  const Json scaling = json_field(json, "rope_scaling"), parameters = json_field(json, "rope_parameters");
  if ((scaling.value && !json_require(&scaling, NULL, json_type_object, error)) ||
      (parameters.value && !json_require(&parameters, NULL, json_type_object, error))) {
    return false;
  }
  const Json *fields = json_count(&scaling) ? &scaling : &parameters;
  const char *type = "default", *type_key = json_field(fields, "rope_type").value ? "rope_type" : "type";
  Rope *rope = &config->rope;
  *rope = (Rope){.theta = 10000, .width = config->shape.head_size};
  if (!refuse_rope_variants(json, error) || !refuse_rope_variants(fields, error) ||
      !read_positive(&rope->theta, json, "rope_theta", error) ||
      !read_positive(&rope->theta, fields, "rope_theta", error) ||
      !json_get_text(&type, NULL, fields, type_key, error)) {
    return false;
  }
  if (strcmp(type, "default") == 0) {
    rope->factor = 1;
    return true;
  }
  if (strcmp(type, "linear") != 0 && strcmp(type, "llama3") != 0) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, fields, type_key,
                     "\"%s\" is not supported; supported RoPE types: default, linear, llama3",
                     json_excerpt(type).text);
  }
  return read_positive(&rope->factor, fields, "factor", error) &&
         (strcmp(type, "linear") == 0 || read_llama3_rope(config, json, fields, error));
}

// A window counts only if it is switched on, some layer has it, and it is shorter than the context.
static bool refuse_sliding_window(const ModelConfig *config, const Json *json, Error *error) {
  json_object *given = NULL;
  const bool is_null = json_object_object_get_ex(json->value, "sliding_window", &given) && !given;
  bool used = false;
  int window = 4096, full_layers = 28;
  if (!json_get_bool(&used, json, "use_sliding_window", error) ||
      (used && (!json_get_int(&window, json, "sliding_window", 0, INT32_MAX, error) ||
                !json_get_int(&full_layers, json, "max_window_layers", 0, INT32_MAX, error)))) {
    return false;
  }
  const Json types = json_field(json, "layer_types");
  bool slides = !types.value && full_layers < config->shape.layers;
  for (size_t i = 0; i < json_count(&types); i++) {
    const Json item = json_item(&types, i);
    const char *type = "";
    if (!json_get_text(&type, NULL, &item, NULL, error)) return false;
    if (strcmp(type, "full_attention") == 0) continue;
    slides = true;
    if (!used || strcmp(type, "sliding_attention") != 0) {
      return JSON_FAIL(error, ERROR_UNSUPPORTED, &item, NULL,
                       "\"%s\" is not supported; supported: full_attention", json_excerpt(type).text);
    }
  }
  return !used || is_null || !slides || window >= config->context ||
         JSON_FAIL(error, ERROR_UNSUPPORTED, json, "use_sliding_window",
                   "sliding-window attention is not supported; set max_position_embeddings to the window, "
                   "%d, to run up to that length",
                   window);
}

// Qwen2 has its biases whatever the config says, and only Llama reads mlp_bias.
static bool read_features(ModelConfig *config, const Json *json, Error *error) {
  const Family *family = config->family;
  bool attention = false, mlp = false;
  if ((family != &qwen2_family && !json_get_bool(&attention, json, "attention_bias", error)) ||
      (family == &llama_family && !json_get_bool(&mlp, json, "mlp_bias", error))) {
    return false;
  }
  config->features = (attention ? WITH_QKV_BIAS | WITH_OUT_BIAS : 0) | (mlp ? WITH_MLP_BIAS : 0) |
                     (family == &qwen2_family ? WITH_QKV_BIAS : 0) |
                     (family == &qwen3_family ? WITH_HEAD_NORM : 0);
  return true;
}

static bool read_config(ModelConfig *config, const Json *json, Error *error) {
  const bool is_llama = config->family == &llama_family;
  *config = (ModelConfig){.family = config->family,
                          .shape = {.layers = 32,
                                    .width = 4096,
                                    .heads = 32,
                                    .head_size = config->family == &qwen3_family ? 128 : 0,
                                    .vocabulary = is_llama ? 32000 : 151936},
                          .context = is_llama ? 2048 : 32768,
                          .hidden = is_llama ? 11008 : 22016,
                          .epsilon = 1e-6F,
                          .activation = ACTIVATION_SILU,
                          .tokens = {.bos = -1}};
  if (!read_sizes(config, json, error)) return false;
  if (is_llama && config->shape.vocabulary > 2) config->tokens = (SpecialTokens){1, {2}, 1};
  return read_rope(config, json, error) && (is_llama || refuse_sliding_window(config, json, error)) &&
         read_features(config, json, error) && family_read_activation(config, json, "hidden_act", error) &&
         family_read_epsilon(config, json, "rms_norm_eps", error) &&
         json_get_bool(&config->tied, json, "tie_word_embeddings", error);
}

// clang-format off
#define SHAPE(layers, width, hidden, heads, kv_heads, vocabulary, context, theta, tied)                        \
  "{\"num_hidden_layers\": " #layers ", \"hidden_size\": " #width ", \"intermediate_size\": " #hidden          \
  ", \"num_attention_heads\": " #heads ", \"num_key_value_heads\": " #kv_heads ", \"vocab_size\": " #vocabulary \
  ", \"max_position_embeddings\": " #context ", \"rope_theta\": " #theta ", \"tie_word_embeddings\": " #tied ", "
#define QWEN_TOKENS "\"bos_token_id\": 151643, \"eos_token_id\": 151643}"

static const Preset llama_presets[] = {
    {"smollm2-135m", SHAPE(30, 576, 1536, 9, 3, 49152, 8192, 1e5, true) "\"rms_norm_eps\": 1e-5}"},
    {"llama-3.2-1b", SHAPE(16, 2048, 8192, 32, 8, 128256, 131072, 5e5, true)
     "\"rms_norm_eps\": 1e-5, \"bos_token_id\": 128000, \"eos_token_id\": 128001, "
     "\"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 32, \"low_freq_factor\": 1, "
     "\"high_freq_factor\": 4, \"original_max_position_embeddings\": 8192}}"},
    {0},
};
static const Preset qwen2_presets[] = {
    {"qwen2.5-0.5b", SHAPE(24, 896, 4864, 14, 2, 151936, 32768, 1e6, true) QWEN_TOKENS},
    {"qwen2.5-1.5b", SHAPE(28, 1536, 8960, 12, 2, 151936, 131072, 1e6, true) QWEN_TOKENS},
    {0},
};
static const Preset qwen3_presets[] = {
    {"qwen3-0.6b", SHAPE(28, 1024, 3072, 16, 8, 151936, 40960, 1e6, true) QWEN_TOKENS},
    {"qwen3-4b", SHAPE(36, 2560, 9728, 32, 8, 151936, 40960, 1e6, true) QWEN_TOKENS},
    {"qwen3-8b", SHAPE(36, 4096, 12288, 32, 8, 151936, 40960, 1e6, false) QWEN_TOKENS},
    {0},
};
// clang-format on

// From torch.compile, DistributedDataParallel and the ForCausalLM classes.
static const char *const prefixes[] = {"_orig_mod.", "module.", "model.", NULL};

#define FAMILY(type, class_name, its_presets)                                                              \
  {                                                                                                        \
    .name = (type), .architecture = (class_name), .default_dtype = DTYPE_BF16, .preset_dtype = DTYPE_BF16, \
    .presets = (its_presets), .prefixes = prefixes, .layer_prefix = "layers.",                             \
    .model_tensors = model_tensors, .layer_tensors = layer_tensors, .equalizes = true,                     \
    .layers_field = "num_hidden_layers",                                                                   \
    .extent_fields = {[EXTENT_WIDTH] = "hidden_size",                                                      \
                      [EXTENT_QUERIES] = "num_attention_heads x head_dim",                                 \
                      [EXTENT_KEYS] = "num_key_value_heads x head_dim",                                    \
                      [EXTENT_HEAD] = "head_dim",                                                          \
                      [EXTENT_HIDDEN] = "intermediate_size",                                               \
                      [EXTENT_VOCABULARY] = "vocab_size"},                                                 \
    .read_config = read_config, .forward = forward, .frequency = frequency                                 \
  }

const Family llama_family = FAMILY("llama", "LlamaForCausalLM", llama_presets);
const Family qwen2_family = FAMILY("qwen2", "Qwen2ForCausalLM", qwen2_presets);
const Family qwen3_family = FAMILY("qwen3", "Qwen3ForCausalLM", qwen3_presets);
