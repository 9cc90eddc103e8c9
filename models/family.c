#include "models/family.h"

#include <float.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/memory.h"

static const Family *const families[] = {&gpt2_family, &llama_family, &qwen2_family, &qwen3_family};

typedef struct {
  char text[256];
} NameList;

static void add_name(NameList *list, const char *prefix, const char *name) {
  const size_t used = strlen(list->text);
  snprintf(list->text + used, sizeof list->text - used, "%s%s%s", used ? ", " : "", prefix, name);
}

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

static const Family *find_family(const Json *json, Error *error) {
  const Json architectures = json_field(json, "architectures"), first = json_item(&architectures, 0);
  const char *type = NULL, *architecture = NULL;
  if (!json_get_text(&type, NULL, json, "model_type", error)) return NULL;
  if (!type && !json_get_text(&architecture, NULL, &first, NULL, error)) return NULL;
  NameList supported = {{0}};
  for (size_t i = 0; i < COUNT_OF(families); i++) {
    if (type && strcmp(type, families[i]->name) == 0) return families[i];
    if (architecture && strcmp(architecture, families[i]->architecture) == 0) return families[i];
    add_name(&supported, "", families[i]->name);
  }
  if (type || architecture) {
    json_error(error, ERROR_UNSUPPORTED, json, type ? "model_type" : "architectures",
               "\"%s\" is not supported; supported model types: %s",
               json_excerpt(type ? type : architecture).text, supported.text);
  } else {
    json_error(error, ERROR_FILE, json, "model_type", "is missing; set it to one of: %s", supported.text);
  }
  return NULL;
}

static bool read_as(const Family *family, ModelConfig *config, const Json *json, const Notices *notices,
                    Error *error) {
  config->family = family;
  return family->read_config(config, json, error) &&
         config_read_tokens(&config->tokens, json, true, config->shape.vocabulary, notices, error);
}

bool family_read_config(ModelConfig *config, const Json *json, const Notices *notices, Error *error) {
  const Family *family = config_check(json, notices, error) ? find_family(json, error) : NULL;
  return family && read_as(family, config, json, notices, error);
}

bool family_read_preset(ModelConfig *config, const char *name, Error *error) {
  NameList known = {{0}};
  for (size_t i = 0; i < COUNT_OF(families); i++) {
    for (const Preset *preset = families[i]->presets; preset->name; preset++) {
      add_name(&known, "random:", preset->name);
      if (strcmp(name, preset->name) != 0) continue;
      Json json;
      const bool read = json_parse(&json, name, preset->config, strlen(preset->config), error) &&
                        read_as(families[i], config, &json, NULL, error);
      json_close(&json);
      return read;
    }
  }
  return FAIL(error, ERROR_USAGE, "there is no preset random:%s; the presets are %s", json_excerpt(name).text,
              known.text);
}
