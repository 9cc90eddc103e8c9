#include "models/family.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/memory.h"

static const Family *const families[] = {&gpt2_family};

typedef struct {
  char text[256];
} NameList;

static void add_name(NameList *list, const char *prefix, const char *name) {
  const size_t used = strlen(list->text);
  snprintf(list->text + used, sizeof list->text - used, "%s%s%s", used ? ", " : "", prefix, name);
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
  if (!family->read_config(config, json, error)) return false;
  config->family = family;
  return config_read_tokens(&config->tokens, json, true, config->shape.vocabulary, notices, error);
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
