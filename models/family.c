#include "models/family.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "engine/base/memory.h"

const Family *const families[] = {
    &gpt2_family, &gpt_neo_family, &gpt_neox_family, &opt_family,   &llama_family, &mistral_family,
    &phi3_family, &granite_family, &smollm3_family,  &qwen2_family, &qwen3_family, &gemma3_family,
    NULL};

int family_extent(const ModelConfig *config, Extent extent) {
  const PlanShape *shape = &config->shape;
  const int sizes[EXTENT_COUNT] = {
      [EXTENT_ONE] = 1,
      [EXTENT_WIDTH] = shape->width,
      [EXTENT_QKV] = (shape->heads + 2 * shape->kv_heads) * shape->head_size,
      [EXTENT_QUERIES] = shape->heads * shape->head_size,
      [EXTENT_KEYS] = shape->kv_heads * shape->head_size,
      [EXTENT_QUERIES_AND_KEYS] = (shape->heads + shape->kv_heads) * shape->head_size,
      [EXTENT_HEAD] = shape->head_size,
      [EXTENT_HIDDEN] = config->hidden,
      [EXTENT_GATE_AND_UP] = 2 * config->hidden,
      [EXTENT_VOCABULARY] = shape->vocabulary,
      [EXTENT_POSITIONS] = config->position_rows};
  return sizes[extent];
}

bool family_read_activation(ModelConfig *config, const Json *json, const char *key, Error *error) {
  static const struct {
    const char *name;
    Activation activation;
  } known[] = {
      {"gelu_new", ACTIVATION_GELU_TANH},
      {"gelu_fast", ACTIVATION_GELU_TANH},
      {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
      {"gelu", ACTIVATION_GELU_ERF},
      {"quick_gelu", ACTIVATION_GELU_SIGMOID},
      {"relu", ACTIVATION_RELU},
      {"silu", ACTIVATION_SILU},
      {"swish", ACTIVATION_SILU},
  };
  const char *name = NULL;
  if (!json_get_text(&name, NULL, json, key, error)) return false;
  if (!name) return true;
  for (size_t i = 0; i < COUNT_OF(known); i++) {
    if (strcmp(name, known[i].name) != 0) continue;
    config->activation = known[i].activation;
    return true;
  }
  return JSON_FAIL(
      error, ERROR_UNSUPPORTED, json, key,
      "\"%s\" is not supported; supported: gelu_new, gelu_fast, gelu_pytorch_tanh, gelu, quick_gelu, "
      "relu, silu, swish",
      json_excerpt(name).text);
}

bool family_read_epsilon(ModelConfig *config, const Json *json, const char *key, Error *error) {
  double epsilon = config->epsilon;
  if (!json_get_double(&epsilon, json, key, error)) return false;
  if (epsilon < 0 || epsilon > FLT_MAX) {
    return JSON_FAIL(error, ERROR_FILE, json, key, "must fit a float and not be negative");
  }
  config->epsilon = (float)epsilon;
  return true;
}

bool family_read_sizes(ModelConfig *config, const Json *json, const char *hidden_key, Error *error) {
  PlanShape *shape = &config->shape;
  return json_get_int(&shape->vocabulary, json, "vocab_size", 1, MAX_VOCABULARY, error) &&
         json_get_int(&shape->width, json, "hidden_size", 1, MAX_WIDTH, error) &&
         json_get_int(&config->hidden, json, hidden_key, 1, MAX_HIDDEN, error) &&
         json_get_int(&shape->layers, json, "num_hidden_layers", 1, MAX_LAYERS, error) &&
         json_get_int(&config->context, json, "max_position_embeddings", 1, MAX_CONTEXT, error) &&
         json_get_int(&shape->heads, json, "num_attention_heads", 1, MAX_WIDTH, error);
}

bool family_read_window(ModelConfig *config, const Json *json, const char *key, int window, Error *error) {
  if (!memchr(config->slides, true, (size_t)config->shape.layers)) return true;
  config->window = json_object_object_get_ex(json->value, key, NULL) ? 0 : window;
  return json_get_int(&config->window, json, key, 1, INT32_MAX, error);
}

bool family_read_rope(ModelConfig *config, const Json *json, const RopeStyle *style, Error *error) {
  Rope *rope = style->local ? &config->local_rope : &config->rope;
  if (!rope_read(rope, json, style, config->shape.head_size, config->context, error)) return false;
  // A longer text would change the frequencies of the keys that are already in the cache.
  if (rope->type == ROPE_LONG && rope->trained_context < config->context) {
    config->context = rope->trained_context;
    config->context_limit = ROPE_TRAINED_CONTEXT;
  }
  return true;
}

bool family_split_width(ModelConfig *config, const Json *json, const char *heads_key, const char *width_key,
                        Error *error) {
  PlanShape *shape = &config->shape;
  if (shape->width % shape->heads != 0) {
    return JSON_FAIL(error, ERROR_FILE, json, heads_key, "%d does not divide %s, %d", shape->heads, width_key,
                     shape->width);
  }
  shape->kv_heads = shape->heads;
  shape->head_size = shape->width / shape->heads;
  shape->sampleable = shape->vocabulary;
  config->score_scale = 1 / sqrtf((float)shape->head_size);
  return true;
}

void family_default_tokens(ModelConfig *config, int bos, int eos) {
  const bool fit = max_int(bos, eos) < config->shape.vocabulary;
  config->tokens = fit ? (SpecialTokens){bos, {eos}, 1} : (SpecialTokens){.bos = -1};
}
