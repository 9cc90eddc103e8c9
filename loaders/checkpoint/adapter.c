#include "loaders/checkpoint/adapter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/config.h"

enum { MAX_RANK = 1 << 16 };

// peft gains a setting with each variant of LoRA, so any other one must be off.
// clang-format off
static const char *const KNOWN_SETTINGS[] = {
    // Read here.
    "peft_type", "task_type", "init_lora_weights", "base_model_name_or_path", "revision", "r", "lora_alpha",
    "rank_pattern", "alpha_pattern", "use_rslora", "use_dora", "target_modules", "exclude_modules",
    "layers_to_transform",
    // These show in the tensors. A and B have the same shapes with fan_in_fan_out as without.
    "bias", "modules_to_save", "fan_in_fan_out", "layers_pattern",
    // These concern training, or a setting that is refused.
    "auto_mapping", "peft_version", "inference_mode", "lora_dropout", "merge_weights", "runtime_config",
    "eva_config", "megatron_core", "qalora_group_size", NULL};
// clang-format on

static bool is_among(const char *text, const char *const *list) {
  while (*list && strcmp(*list, text) != 0) list++;
  return *list != NULL;
}

static bool is_off(const Json *field) {
  const json_type type = json_object_get_type(field->value);
  if (type == json_type_object || type == json_type_array) return json_count(field) == 0;
  return !json_object_get_boolean(field->value);
}

static bool check_choice(const Json *config, const char *key, const char *const *choices, const char *remedy,
                         Error *error) {
  const char *text = choices[0];
  return json_get_text(&text, NULL, config, key, error) &&
         (is_among(text, choices) ||
          JSON_FAIL(error, ERROR_UNSUPPORTED, config, key, "\"%s\" is not supported; %s",
                    json_excerpt(text).text, remedy));
}

static bool check_settings(const Json *config, Error *error) {
  static const char merge[] = "merge the adapter with peft's merge_and_unload, and save that";
  static const char *const types[] = {"LORA", NULL}, *const tasks[] = {"CAUSAL_LM", "FEATURE_EXTRACTION",
                                                                       NULL};
  // The others, such as PiSSA, also change the base model's weights.
  static const char *const starts[] = {"gaussian", "eva", "orthogonal", NULL};
  const bool is_named = json_object_is_type(json_field(config, "init_lora_weights").value, json_type_string);
  if (!json_require(config, NULL, json_type_object, error) ||
      !check_choice(config, "peft_type", types, "only LORA is", error) ||
      !check_choice(config, "task_type", tasks, "only CAUSAL_LM and FEATURE_EXTRACTION are", error) ||
      (is_named && !check_choice(config, "init_lora_weights", starts, merge, error))) {
    return false;
  }
  json_object_iter member;
  json_object_object_foreachC(config->value, member) {
    const Json field = json_field(config, member.key);
    if (!is_off(&field) && !is_among(member.key, KNOWN_SETTINGS))
      return JSON_FAIL(error, ERROR_UNSUPPORTED, &field, NULL, "is not supported; %s", merge);
  }
  return true;
}

// The name goes into paths, and so into messages.
static bool read_base(Adapter *adapter, Error *error) {
  static const char key[] = "base_model_name_or_path";
  return json_get_text(&adapter->base, NULL, &adapter->config, key, error) &&
         json_get_text(&adapter->base_revision, NULL, &adapter->config, "revision", error) &&
         (!has_control_character(adapter->base) ||
          JSON_FAIL(error, ERROR_FILE, &adapter->config, key, "holds a control character"));
}

static bool is_weights_file(const char *path) { return strcmp(path_name(path), ADAPTER_WEIGHTS) == 0; }

bool adapter_is_alone(const char *path) {
  return is_weights_file(path) || (path_exists_in(path, ADAPTER_CONFIG) && !checkpoint_present(path));
}

bool adapter_open(Adapter *out, const char *path, Error *error) {
  *out = (Adapter){.base = "", .base_revision = "", .rank = 8, .alpha = 8};
  out->folder = is_weights_file(path) ? path_parent(path, error) : format_text(error, "%s", path);
  if (out->folder) out->config_path = path_join(out->folder, ADAPTER_CONFIG, error);
  const Json *config = &out->config;
  return out->config_path && json_read_file(&out->config, out->config_path, CONFIG_MAX_BYTES, error) &&
         check_settings(config, error) && read_base(out, error) &&
         json_get_int(&out->rank, config, "r", 1, MAX_RANK, error) &&
         json_get_double(&out->alpha, config, "lora_alpha", error) &&
         json_get_bool(&out->uses_rslora, config, "use_rslora", error) &&
         json_get_bool(&out->uses_dora, config, "use_dora", error);
}

bool adapter_map_weights(Adapter *adapter, Error *error) {
  if (!path_exists_in(adapter->folder, ADAPTER_WEIGHTS) &&
      path_exists_in(adapter->folder, "adapter_model.bin")) {
    return FAIL(error, ERROR_UNSUPPORTED,
                "%s: adapter_model.bin is a PyTorch pickle; load it with peft, whose save_pretrained "
                "writes " ADAPTER_WEIGHTS,
                adapter->folder);
  }
  adapter->weights.path = path_join(adapter->folder, ADAPTER_WEIGHTS, error);
  return adapter->weights.path && shard_map(&adapter->weights, error);
}

void adapter_close(Adapter *adapter) {
  shard_close(&adapter->weights);
  json_close(&adapter->config);
  free(adapter->config_path);
  free(adapter->folder);
}

// Whether a Python regular expression from `field` matches the whole name, or with `takes_end` also its last
// parts.
static bool match(bool *found, const Json *field, const char *pattern, bool takes_end, const char *name,
                  Error *error) {
  char *whole = format_text(error, "%s(?:%s)", takes_end ? "(?:.*\\.)?" : "", pattern);
  if (!whole) return false;
  int status = 0;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED,
                                   PCRE2_ANCHORED | PCRE2_ENDANCHORED, &status, &(PCRE2_SIZE){0}, NULL);
  pcre2_match_data *data = code ? pcre2_match_data_create(1, NULL) : NULL;
  if (data) status = pcre2_match(code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, data, NULL);
  const bool ran = data && status >= PCRE2_ERROR_NOMATCH;
  *found = status >= 0;
  pcre2_match_data_free(data);
  pcre2_code_free(code);
  free(whole);
  return ran || JSON_FAIL(error, ERROR_FILE, field, NULL, "cannot run the regular expression \"%s\"",
                          json_excerpt(pattern).text);
}

// The first member of a map of patterns that matches the name. Without one, its value is NULL.
static bool find_override(Json *out, const Json *config, const char *key, const char *name, Error *error) {
  const Json patterns = json_field(config, key);
  *out = (Json){0};
  if (!patterns.value) return true;
  if (!json_require(&patterns, NULL, json_type_object, error)) return false;
  json_object_iter member;
  json_object_object_foreachC(patterns.value, member) {
    bool found = false;
    if (!match(&found, &patterns, member.key, true, name, error)) return false;
    if (!found) continue;
    *out = json_field(&patterns, member.key);
    break;
  }
  return true;
}

typedef enum { UNLISTED, LISTED_BY_ENDING, LISTED_WHOLE } Listing;

// `modules` is a regular expression, or a list of names and their endings.
static bool find_listing(Listing *out, const Json *modules, const char *name, Error *error) {
  *out = UNLISTED;
  if (json_object_is_type(modules->value, json_type_string)) {
    const char *pattern = json_object_get_string(modules->value);
    bool found = strcmp(pattern, "all-linear") == 0;
    if (!found && !match(&found, modules, pattern, false, name, error)) return false;
    if (found) *out = LISTED_WHOLE;
  }
  for (size_t i = 0; *out != LISTED_WHOLE && i < json_count(modules); i++) {
    const Json item = json_item(modules, i);
    const char *ending = "";
    if (!json_require_text(&ending, NULL, &item, NULL, error)) return false;
    if (strcmp(name, ending) == 0) {
      *out = LISTED_WHOLE;
    } else if (path_has_suffix(name, ending) && name[strlen(name) - strlen(ending) - 1] == '.') {
      *out = LISTED_BY_ENDING;
    }
  }
  return true;
}

// `layers` is one number or a list. Without any, all layers count.
static bool has_layer(const Json *layers, int layer) {
  if (json_object_is_type(layers->value, json_type_int)) return json_object_get_int(layers->value) == layer;
  for (size_t i = 0; i < json_count(layers); i++) {
    if (json_object_get_int(json_item(layers, i).value) == layer) return true;
  }
  return json_count(layers) == 0;
}

static bool check_selected(const Json *config, const char *name, int layer, Error *error) {
  const Json targets = json_field(config, "target_modules"), excluded = json_field(config, "exclude_modules"),
             layers = json_field(config, "layers_to_transform");
  Listing as_target = UNLISTED, as_excluded = UNLISTED;
  if (!find_listing(&as_target, &targets, name, error) || !find_listing(&as_excluded, &excluded, name, error))
    return false;
  const Json *culprit = NULL;
  if (as_target == LISTED_BY_ENDING && !has_layer(&layers, layer)) culprit = &layers;
  if (as_target == UNLISTED && targets.value) culprit = &targets;
  if (as_excluded != UNLISTED) culprit = &excluded;
  return !culprit ||
         JSON_FAIL(error, ERROR_FILE, culprit, NULL,
                   "leaves out %s, though the adapter has its tensors; use the config saved with them",
                   json_excerpt(name).text);
}

bool adapter_module(AdapterModule *out, const Adapter *adapter, const char *name, int layer, Error *error) {
  Json own_rank, own_alpha;
  double alpha = adapter->alpha;
  out->rank = adapter->rank;
  if (!check_selected(&adapter->config, name, layer, error) ||
      !find_override(&own_rank, &adapter->config, "rank_pattern", name, error) ||
      !find_override(&own_alpha, &adapter->config, "alpha_pattern", name, error) ||
      !json_get_int(&out->rank, &own_rank, NULL, 1, MAX_RANK, error) ||
      !json_get_double(&alpha, &own_alpha, NULL, error)) {
    return false;
  }
  out->scale = (float)(alpha / (adapter->uses_rslora ? sqrt(out->rank) : out->rank));
  return true;
}
