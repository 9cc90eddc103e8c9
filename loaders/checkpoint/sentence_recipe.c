#include "loaders/checkpoint/sentence_recipe.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/checkpoint.h"

const char *pooling_name(Pooling pooling) {
  static const char *const names[POOLING_COUNT] = {"mean", "last", "none"};
  return names[pooling];
}

typedef struct {
  SentenceRecipe *recipe;
  const char *folder;
  const Notices *notices;
} RecipeReading;

typedef bool RecipeParser(const RecipeReading *reading, const Json *json, Error *error);

static bool parse_file(RecipeParser *parse, const RecipeReading *reading, const char *name, Error *error) {
  char *path = path_join(reading->folder, name, error);
  Json json = {0};
  const bool read =
      path && json_read_file(&json, path, RECIPE_MAX_BYTES, error) && parse(reading, &json, error);
  json_close(&json);
  free(path);
  return read;
}

// Newer versions name the modes in pooling_mode, and older ones have a flag for each. With none it is the
// mean.
static bool parse_pooling(const RecipeReading *reading, const Json *json, Error *error) {
  static const struct {
    const char *flag, *mode;
  } flags[] = {{"pooling_mode_cls_token", "cls"},
               {"pooling_mode_max_tokens", "max"},
               {"pooling_mode_mean_tokens", "mean"},
               {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
               {"pooling_mode_weightedmean_tokens", "weightedmean"},
               {"pooling_mode_lasttoken", "lasttoken"}};
  if (!json_require(json, NULL, json_type_object, error)) return false;
  const Json named = json_field(json, "pooling_mode");
  const bool is_list = json_object_is_type(named.value, json_type_array);
  const Json first = is_list ? json_item(&named, 0) : named;
  const char *mode = "mean";
  size_t modes = json_count(&named);
  if (!json_get_text(&mode, NULL, &first, NULL, error)) return false;
  for (size_t i = 0; !named.value && i < COUNT_OF(flags); i++) {
    bool is_on = false;
    if (!json_get_bool(&is_on, json, flags[i].flag, error)) return false;
    if (is_on) mode = flags[i].mode;
    modes += is_on;
  }
  if (modes > 1)
    return JSON_FAIL(error, ERROR_UNSUPPORTED, json, NULL, "joining several pooling modes is not supported");
  if (strcmp(mode, "mean") != 0 && strcmp(mode, "lasttoken") != 0) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, json, NULL,
                     "the pooling mode \"%s\" is not supported; supported: mean, lasttoken",
                     json_excerpt(mode).text);
  }
  reading->recipe->pooling = strcmp(mode, "mean") == 0 ? POOLING_MEAN : POOLING_LAST;
  return true;
}

static bool read_pooling(const RecipeReading *reading, const Json *module, Error *error) {
  const char *path = "";
  if (!json_require_text(&path, NULL, module, "path", error)) return false;
  if (!is_plain_name(path))
    return JSON_FAIL(error, ERROR_FILE, module, "path", "\"%s\" is not a plain folder name",
                     json_excerpt(path).text);
  char *name = path_join(path, "config.json", error);
  const bool read = name && parse_file(parse_pooling, reading, name, error);
  free(name);
  return read;
}

static bool parse_modules(const RecipeReading *reading, const Json *json, Error *error) {
  static const char *const order[] = {".Transformer", ".Pooling", ".Normalize"};
  if (!json_require(json, NULL, json_type_array, error)) return false;
  if (json_count(json) < 2) return JSON_FAIL(error, ERROR_UNSUPPORTED, json, NULL, "lists no Pooling module");
  for (size_t i = 0; i < json_count(json); i++) {
    const Json module = json_item(json, i);
    const char *type = "";
    if (!json_require_text(&type, NULL, &module, "type", error)) return false;
    if (i >= COUNT_OF(order) || !path_has_suffix(type, order[i])) {
      return JSON_FAIL(
          error, ERROR_UNSUPPORTED, &module, "type",
          "\"%s\" is not supported here; supported: Transformer, Pooling and Normalize, in that order",
          json_excerpt(type).text);
    }
  }
  reading->recipe->normalizes = json_count(json) == COUNT_OF(order);
  const Json pooling = json_item(json, 1);
  return read_pooling(reading, &pooling, error);
}

// What sentence-transformers would do to a text or to its vector, and is left to the user here.
static bool notice_settings(const RecipeReading *reading, const Json *json, Error *error) {
  const char *prompt_name = "", *prompt = "";
  const Json prompts = json_field(json, "prompts");
  bool lowers = false;
  int dimensions = 0;
  if (!json_get_text(&prompt_name, NULL, json, "default_prompt_name", error) ||
      !json_get_text(&prompt, NULL, &prompts, prompt_name, error) ||
      !json_get_bool(&lowers, json, "do_lower_case", error) ||
      !json_get_int(&dimensions, json, "truncate_dim", 1, INT32_MAX, error))
    return false;
  if (*prompt) {
    notice(reading->notices, "%s: default_prompt_name: is not applied; put \"%s\" before each text to embed",
           json->file, json_excerpt(prompt).text);
  }
  if (lowers)
    notice(reading->notices, "%s: do_lower_case: is not applied; give texts in lower case", json->file);
  if (dimensions)
    notice(reading->notices, "%s: truncate_dim: is not applied; set the dimensions option to %d", json->file,
           dimensions);
  return true;
}

bool sentence_recipe_read(SentenceRecipe *out, const char *folder, const Notices *notices, Error *error) {
  static const char *const settings[] = {RECIPE_MODEL_CONFIG, RECIPE_TEXT_CONFIG};
  *out = (SentenceRecipe){.is_present = path_exists_in(folder, RECIPE_MODULES)};
  if (!out->is_present) return true;
  const RecipeReading reading = {out, folder, notices};
  bool read = parse_file(parse_modules, &reading, RECIPE_MODULES, error);
  for (size_t i = 0; read && i < COUNT_OF(settings); i++)
    read = !path_exists_in(folder, settings[i]) || parse_file(notice_settings, &reading, settings[i], error);
  if (!read) out->fault = *error;
  return out->fault.kind != ERROR_MEMORY;
}
