// Which files make a model. One walk over them serves twice: on the cache alone, and then with the hub.
#include "loaders/hub/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/adapter.h"
#include "loaders/checkpoint/sentence_recipe.h"
#include "loaders/hub/download.h"
#include "loaders/hub/settings.h"
#include "loaders/json.h"

#define SHARD_INDEX "model.safetensors.index.json"

// Models that are older than the hub's owners, and go by both names.
static const char *const OLD_MODELS[] = {"openai-community/gpt2", "openai-community/gpt2-medium",
                                         "openai-community/gpt2-large", "openai-community/gpt2-xl",
                                         "distilbert/distilgpt2"};

typedef struct {
  const HubRequest *request;
  HubCache cache;
  Http *http;       // NULL for the cache alone
  bool is_lacking;  // it failed only for want of a file
} Walk;

static bool has(const Walk *walk, const char *file) { return cache_has(&walk->cache, file); }

// Succeeds also where there is no such file.
static bool obtain(Walk *walk, const char *file, Error *error) {
  return !walk->http || has(walk, file) ||
         download_file(walk->http, &walk->cache, walk->request, file, error);
}

static bool lacks(Walk *walk, const char *files, const char *remedy, Error *error) {
  walk->is_lacking = true;
  if (!walk->http) return FAIL(error, ERROR_NETWORK, "%s lacks %s", walk->cache.folder, files);
  return FAIL(error, ERROR_FILE, "%s does not offer %s; %s", http_hub(walk->http), files, remedy);
}

static bool require(Walk *walk, const char *file, const char *remedy, Error *error) {
  return obtain(walk, file, error) && (has(walk, file) || lacks(walk, file, remedy, error));
}

static bool obtain_tokenizer(Walk *walk, bool is_needed, Error *error) {
  if (!obtain(walk, "tokenizer_config.json", error) || !obtain(walk, "special_tokens_map.json", error) ||
      !obtain(walk, "chat_template.jinja", error) || !obtain(walk, "tokenizer.json", error))
    return false;
  if (has(walk, "tokenizer.json")) return true;
  if (!obtain(walk, "added_tokens.json", error) || !obtain(walk, "vocab.json", error) ||
      !obtain(walk, "merges.txt", error))
    return false;
  return (has(walk, "vocab.json") && has(walk, "merges.txt")) || !is_needed ||
         lacks(walk, "tokenizer.json, or vocab.json and merges.txt",
               "check the name, or give the tokenizer option the model that this one was made from", error);
}

// Whatever is wrong with these files is for their reader to report, when a text is embedded.
static bool obtain_recipe(Walk *walk, Error *error) {
  if (!obtain(walk, RECIPE_MODULES, error)) return false;
  if (!walk->http || !has(walk, RECIPE_MODULES)) return true;
  char path[PATH_MAX], pooling_config[PATH_MAX] = "";
  Json modules = {0};
  if (!cache_path(path, &walk->cache, RECIPE_MODULES, error)) return false;
  if (!json_read_file(&modules, path, RECIPE_MAX_BYTES, error)) return error->kind != ERROR_MEMORY;
  const Json pooling = json_item(&modules, 1);
  const char *folder = "";
  if (json_get_text(&folder, NULL, &pooling, "path", error) && name_is_file(folder))
    snprintf(pooling_config, sizeof pooling_config, "%s/config.json", folder);
  json_close(&modules);
  return (!*pooling_config || obtain(walk, pooling_config, error)) &&
         obtain(walk, RECIPE_MODEL_CONFIG, error) && obtain(walk, RECIPE_TEXT_CONFIG, error);
}

static bool obtain_listed_shards(Walk *walk, const Json *index, Error *error) {
  if (!json_require(index, "weight_map", json_type_object, error)) return false;
  const Json map = json_field(index, "weight_map");
  json_object_iter entry;
  json_object_object_foreachC(map.value, entry) {
    const char *shard = "";
    if (!json_get_text(&shard, NULL, &map, entry.key, error)) return false;
    if (!name_is_file(shard))
      return JSON_FAIL(error, ERROR_FILE, &map, entry.key, "\"%s\" is not a plain file name",
                       json_excerpt(shard).text);
    if (!require(walk, shard, SHARD_INDEX " lists it, so the upload is incomplete", error)) return false;
  }
  return true;
}

static bool lacks_weights(Walk *walk, Error *error) {
  char remedy[ERROR_MESSAGE_BYTES];
  snprintf(remedy, sizeof remedy,
           "if the model has a pytorch_model.bin, convert it with `hf download %s --revision %s --local-dir "
           "old-model && "
           "python3 tools/convert_checkpoint.py old-model/pytorch_model.bin converted-model`",
           walk->request->name, walk->request->revision);
  return lacks(walk, "model.safetensors or " SHARD_INDEX, remedy, error);
}

static bool obtain_weights(Walk *walk, Error *error) {
  if (!obtain(walk, "model.safetensors", error)) return false;
  if (has(walk, "model.safetensors")) return true;
  if (!obtain(walk, SHARD_INDEX, error)) return false;
  if (!has(walk, SHARD_INDEX)) return lacks_weights(walk, error);
  char path[PATH_MAX];
  Json index = {0};
  const bool ok = cache_path(path, &walk->cache, SHARD_INDEX, error) &&
                  json_read_file(&index, path, CHECKPOINT_MAX_INDEX_BYTES, error) &&
                  obtain_listed_shards(walk, &index, error);
  json_close(&index);
  return ok;
}

static bool passes(const Walk *walk, HubCheck *check, Error *error) {
  char folder[PATH_MAX];
  return !walk->http || !check || (cache_path(folder, &walk->cache, NULL, error) && check(folder, error));
}

// Optional files come before the needed ones that they go with. So a snapshot that has all it needs has also
// all there is, wherever its download was cut off.
static bool obtain_model(Walk *walk, Error *error) {
  if (walk->request->files == HUB_TOKENIZER)
    return obtain(walk, "config.json", error) && obtain_tokenizer(walk, true, error);
  return require(walk, "config.json", "check the name and revision; a mirror may not carry this model",
                 error) &&
         passes(walk, walk->request->check_config, error) && obtain(walk, "generation_config.json", error) &&
         obtain_tokenizer(walk, walk->request->files == HUB_MODEL, error) &&
         passes(walk, walk->request->check_tokenizer, error) && obtain_recipe(walk, error) &&
         obtain_weights(walk, error);
}

static bool obtain_adapter(Walk *walk, Error *error) {
  return require(walk, ADAPTER_CONFIG, "check that the name is that of a peft adapter", error) &&
         obtain_tokenizer(walk, false, error) &&
         (walk->request->files == HUB_TOKENIZER ||
          (obtain_recipe(walk, error) &&
           require(walk, ADAPTER_WEIGHTS, "if the adapter has an adapter_model.bin, save it again with peft",
                   error)));
}

static bool obtain_all(Walk *walk, Error *error) {
  walk->is_lacking = false;
  if (walk->request->files == HUB_ADAPTER) return obtain_adapter(walk, error);
  if (obtain_model(walk, error)) return true;
  if (!walk->is_lacking) return false;
  const Error lack = *error;  // which a retry would overwrite
  if (!obtain(walk, ADAPTER_CONFIG, error)) return false;
  *error = lack;
  return has(walk, ADAPTER_CONFIG) && obtain_adapter(walk, error);
}

static bool find_in_cache(Walk *walk, const char *name, Error *error) {
  const char *revision = walk->request->revision;
  if (!cache_locate(&walk->cache, name, revision, error) || !cache_read_ref(&walk->cache, revision, error))
    return false;
  if (!walk->cache.commit[0])
    return FAIL(error, ERROR_NETWORK, "revision %s is not cached in %s", revision, walk->cache.folder);
  return obtain_all(walk, error);
}

// The ref moves last, so until then the old snapshot stays in use.
static bool download(Walk *walk, Error *error) {
  const HubRequest *request = walk->request;
  if (request->offline || settings_offline()) {
    const Error cause = *error;
    return FAIL(error, ERROR_NETWORK, "%s, and %s forbids a download", cause.message,
                request->offline ? "the offline option" : settings_offline());
  }
  walk->http = http_open(error);
  const bool ok = walk->http && cache_locate(&walk->cache, request->name, request->revision, error) &&
                  obtain_all(walk, error) && cache_write_ref(&walk->cache, request->revision, error);
  http_close(walk->http);
  return ok;
}

// Looks under the name as typed, and then under the model's other name if it has one.
static bool find_or_download(Walk *walk, const char *typed, const char *other, Error *error) {
  if (find_in_cache(walk, typed, error)) return true;
  if (other && error->kind == ERROR_NETWORK) {
    const Error first = *error;
    if (find_in_cache(walk, other, error)) return true;
    if (error->kind == ERROR_NETWORK) *error = first;
  }
  return error->kind == ERROR_NETWORK && download(walk, error);
}

bool hub_is_name(const char *text) { return name_is_repository(text); }

char *hub_fetch(const HubRequest *request, Error *error) {
  HubRequest full = *request;
  if (!full.revision || !full.revision[0]) full.revision = "main";
  if (!name_is_repository(full.name) || !name_is_revision(full.revision)) {
    const bool named = name_is_repository(full.name);
    error_set(
        error, ERROR_USAGE, "\"%s\" is not %s", json_excerpt(named ? full.revision : full.name).text,
        named ? "a revision: give a branch, a tag or a commit" : "a hub name such as openai-community/gpt2");
    return NULL;
  }
  const char *other = NULL;
  for (size_t i = 0; i < COUNT_OF(OLD_MODELS); i++) {
    const char *bare = strchr(OLD_MODELS[i], '/') + 1;
    if (strcmp(request->name, OLD_MODELS[i]) == 0) other = bare;
    if (strcmp(request->name, bare) == 0) other = full.name = OLD_MODELS[i];
  }
  Walk walk = {.request = &full};
  char folder[PATH_MAX];
  const bool ok =
      find_or_download(&walk, request->name, other, error) && cache_path(folder, &walk.cache, NULL, error);
  return ok ? format_text(error, "%s", folder) : NULL;
}
