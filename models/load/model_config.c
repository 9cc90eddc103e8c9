#include "models/load/model_config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"

static const char preset_prefix[] = "random:";

bool model_is_preset(const char *source) {
  return strncmp(source, preset_prefix, strlen(preset_prefix)) == 0;
}

typedef struct {
  char text[384];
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
  for (size_t i = 0; families[i]; i++) {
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
  if (!family->read_config(config, json, error) ||
      !quantization_read(&config->quantization, json, notices, error))
    return false;
  if (config->context_limit) {
    notice(notices, "%s: %s: the context is limited to %d tokens, as running past that is not supported",
           json->file, config->context_limit, config->context);
  }
  return config_read_tokens(&config->tokens, json, true, config->shape.vocabulary, notices, error);
}

bool model_config_parse(ModelConfig *config, const Json *json, const Notices *notices, Error *error) {
  const Family *family = config_check(json, notices, error) ? find_family(json, error) : NULL;
  return family && read_as(family, config, json, notices, error);
}

typedef bool ConfigReader(ModelConfig *config, const Json *json, const Notices *notices, Error *error);

static bool read_path(ConfigReader *reader, ModelConfig *config, const char *path, const Notices *notices,
                      Error *error) {
  Json json = {0};
  const bool read =
      json_read_file(&json, path, CONFIG_MAX_BYTES, error) && reader(config, &json, notices, error);
  json_close(&json);
  return read;
}

static bool read_file(ConfigReader *reader, ModelConfig *config, const char *folder, const char *name,
                      const Notices *notices, Error *error) {
  char *path = path_join(folder, name, error);
  const bool read = path && read_path(reader, config, path, notices, error);
  free(path);
  return read;
}

static bool read_config(ModelConfig *config, const char *folder, const Notices *notices, Error *error) {
  if (path_exists_in(folder, "config.json"))
    return read_file(model_config_parse, config, folder, "config.json", notices, error);
  return FAIL(error, ERROR_FILE, "%s: has no config.json; put the model's beside its weights", folder);
}

bool model_config_check(const char *folder, Error *error) {
  return read_config(&(ModelConfig){0}, folder, NULL, error);
}

static bool parse_generation(ModelConfig *config, const Json *json, const Notices *notices, Error *error) {
  if (!config_read_tokens(&config->tokens, json, false, config->shape.vocabulary, notices, error))
    return false;
  config_read_defaults(config->defaults, json);
  return true;
}

bool model_config_read(ModelConfig *config, const char *folder, const Notices *notices, Error *error) {
  static const char generation[] = "generation_config.json";
  return read_config(config, folder, notices, error) &&
         (!path_exists_in(folder, generation) ||
          read_file(parse_generation, config, folder, generation, notices, error));
}

bool model_config_preset(ModelConfig *config, const char *source, const Notices *notices, Error *error) {
  const char *name = source + strlen(preset_prefix);
  NameList known = {{0}};
  for (size_t i = 0; families[i]; i++) {
    for (const Preset *preset = families[i]->presets; preset && preset->name; preset++) {
      add_name(&known, preset_prefix, preset->name);
      if (strcmp(name, preset->name) != 0) continue;
      Json json;
      const bool read = json_parse(&json, name, preset->config, strlen(preset->config), error) &&
                        read_as(families[i], config, &json, NULL, error);
      json_close(&json);
      return read;
    }
  }
  if (path_is_folder(name)) return read_file(model_config_parse, config, name, "config.json", notices, error);
  if (path_has_suffix(name, ".json")) return read_path(model_config_parse, config, name, notices, error);
  return FAIL(error, ERROR_USAGE,
              "there is no preset random:%s; the presets are %s; or put the path of a config.json, or of its "
              "folder, after random:",
              json_excerpt(name).text, known.text);
}
