#include "loaders/checkpoint/config.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/memory.h"

bool config_check(const Json *config, const Notices *notices, Error *error) {
  if (!json_require(config, NULL, json_type_object, error)) return false;
  static const struct {
    const char *field;
    bool causal;
  } switches[] = {{"is_causal", true}, {"use_bidirectional_attention", false}, {"is_encoder_decoder", false}};
  for (size_t i = 0; i < COUNT_OF(switches); i++) {
    bool value = switches[i].causal;
    if (!json_get_bool(&value, config, switches[i].field, error)) return false;
    if (value != switches[i].causal) {
      return JSON_FAIL(error, ERROR_UNSUPPORTED, config, switches[i].field,
                       "is %s, but only decoders whose tokens see no later ones are supported",
                       value ? "true" : "false");
    }
  }
  const Json code = json_field(config, "auto_map");
  if (json_count(&code)) {
    notice(notices, "%s: auto_map: the model's own Python code is not run; model_type decides what is",
           config->file);
  }
  return true;
}

bool config_get_size(int *out, const Json *config, const char *key, const char *alias, int max,
                     Error *error) {
  int first = 0, second = 0;
  if (!json_get_int(&first, config, key, 1, max, error) ||
      !json_get_int(&second, config, alias, 1, max, error)) {
    return false;
  }
  if (first && second && first != second) {
    return JSON_FAIL(error, ERROR_FILE, config, key, "is %d, but its alias %s is %d; remove the wrong one",
                     first, alias, second);
  }
  if (first || second) *out = max_int(first, second);
  return true;
}

bool config_get_positive(double *out, const Json *config, const char *key, Error *error) {
  if (!json_get_double(out, config, key, error)) return false;
  return (*out >= 1e-6 && *out <= 1e18) ||
         JSON_FAIL(error, ERROR_FILE, config, key, "must be a number from 1e-6 to 1e18");
}

// Models trained with a smaller vocabulary often keep GPT-2's 50256, so a stray id is no error: it becomes
// -1.
static bool read_id(int *id, const Json *json, int vocabulary, const Notices *notices, Error *error) {
  *id = -1;
  if (!json_get_int(id, json, NULL, INT_MIN, INT_MAX, error)) return false;
  if (json->value && (*id < 0 || *id >= vocabulary)) {
    notice(notices, "%s: %s: ignoring %d, which is outside the vocabulary of %d", json->file, json->path, *id,
           vocabulary);
    *id = -1;
  }
  return true;
}

static bool read_eos(SpecialTokens *tokens, const Json *eos, int vocabulary, const Notices *notices,
                     Error *error) {
  const bool is_list = json_object_is_type(eos->value, json_type_array);
  const size_t count = is_list ? json_count(eos) : 1;
  if (count > CONFIG_MAX_EOS_TOKENS) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, eos, NULL, "lists more than the limit of %d ids",
                     CONFIG_MAX_EOS_TOKENS);
  }
  tokens->eos_count = 0;
  for (size_t i = 0; i < count; i++) {
    const Json item = is_list ? json_item(eos, i) : *eos;
    int id = -1;
    if (!read_id(&id, &item, vocabulary, notices, error)) return false;
    if (id >= 0) tokens->eos[tokens->eos_count++] = id;
  }
  return true;
}

static bool overrides(const Json *json, const char *key, bool null_clears) {
  json_object *value = NULL;
  return json_object_object_get_ex(json->value, key, &value) && (value || null_clears);
}

bool config_read_tokens(SpecialTokens *tokens, const Json *json, bool null_clears, int vocabulary,
                        const Notices *notices, Error *error) {
  if (!json_require(json, NULL, json_type_object, error)) return false;
  const Json bos = json_field(json, "bos_token_id"), eos = json_field(json, "eos_token_id");
  if (overrides(json, bos.path, null_clears) && !read_id(&tokens->bos, &bos, vocabulary, notices, error))
    return false;
  return !overrides(json, eos.path, null_clears) || read_eos(tokens, &eos, vocabulary, notices, error);
}

void config_read_defaults(GenerationDefault out[CONFIG_DEFAULTS], const Json *json) {
  static const GenerationDefault known[CONFIG_DEFAULTS] = {{"temperature", "temperature", ""},
                                                           {"top-k", "top_k", ""},
                                                           {"top-p", "top_p", ""},
                                                           {"min-p", "min_p", ""},
                                                           {"repetition-penalty", "repetition_penalty", ""},
                                                           {"max-tokens", "max_new_tokens", ""}};
  for (int i = 0; i < CONFIG_DEFAULTS; i++) {
    out[i] = known[i];
    json_object *value = json_field(json, known[i].field).value;
    const char *text = value ? json_object_to_json_string(value) : "";
    snprintf(out[i].value, sizeof out[i].value, "%s",
             text && strlen(text) < sizeof out[i].value ? text : "?");
  }
  char *temperature = out[0].value;
  json_object *do_sample = json_field(json, "do_sample").value;
  const bool samples = json_object_get_boolean(do_sample);
  if (samples ? !*temperature : do_sample || *temperature)
    snprintf(temperature, sizeof out[0].value, "%d", samples);
}
