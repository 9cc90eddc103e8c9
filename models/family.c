#include "models/family.h"

#include <float.h>
#include <string.h>

#include "engine/base/memory.h"

const Family *const families[] = {&gpt2_family, &llama_family, &qwen2_family, &qwen3_family, NULL};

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
      [EXTENT_CONTEXT] = config->context};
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
