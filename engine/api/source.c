#include "engine/api/source.h"

#include <stdlib.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "loaders/tokenizer/tokenizer.h"
#include "models/load/model_config.h"

static bool report_download(void *options, const char *file, uint64_t done, uint64_t total) {
  return options_progress(options, "download", file, done, total);
}

static bool check_tokenizer(const char *folder, Error *error) {
  Tokenizer *tokenizer = tokenizer_open(folder, NULL, error);
  const bool opened = tokenizer != NULL;
  tokenizer_close(tokenizer);
  return opened;
}

char *source_locate(const char *name, const char *revision, HubFiles files, const minf_options *options,
                    Error *error) {
  if (!*name) {
    error_set(error, ERROR_USAGE,
              "the model's name is empty; give a folder, a .safetensors file or a hub name");
    return NULL;
  }
  if (model_is_preset(name) || path_exists(name) || !hub_is_name(name)) return format_text(error, "%s", name);
  const HubRequest request = {.name = name,
                              .revision = revision,
                              .offline = option_is(options, OPTION_OFFLINE, "on"),
                              .files = files,
                              .check_config = model_config_check,
                              .check_tokenizer = files == HUB_MODEL ? check_tokenizer : NULL,
                              .progress = {report_download, (void *)options},
                              .notices = *options_notices(options)};
  char *folder = hub_fetch(&request, error);
  // A mistyped path looks just like a hub name.
  if (!folder && (error->kind == ERROR_FILE || error->kind == ERROR_NETWORK)) {
    error_prefix(error, "%s is no local file or folder, so it was taken as a hub name", name);
  }
  return folder;
}

const char *source_adapter_tokenizer(const ModelSource *source) {
  const char *folder = source->adapter.folder;
  return folder && tokenizer_present(folder) ? folder : NULL;
}

static bool open_adapter(Adapter *adapter, const char *path, HubFiles files, Error *error) {
  return adapter_open(adapter, path, error) &&
         (files == HUB_TOKENIZER || adapter_map_weights(adapter, error));
}

// What is still needed of the model, once the adapter is known.
static HubFiles remaining_files(const ModelSource *source, HubFiles files) {
  return files == HUB_MODEL && source_adapter_tokenizer(source) ? HUB_WEIGHTS : files;
}

static bool locate_base(ModelSource *source, HubFiles files, const minf_options *options, Error *error) {
  const Adapter *adapter = &source->adapter;
  if (files == HUB_TOKENIZER && source_adapter_tokenizer(source)) return true;
  if (!*adapter->base || !(path_exists(adapter->base) || hub_is_name(adapter->base))) {
    return JSON_FAIL(error, ERROR_FILE, &adapter->config, "base_model_name_or_path",
                     "\"%s\" is no path here and no hub name; name the base model, and give the adapter to "
                     "the lora option",
                     json_excerpt(adapter->base).text);
  }
  source->base =
      source_locate(adapter->base, adapter->base_revision, remaining_files(source, files), options, error);
  if (!source->base) error_prefix(error, "%s: base_model_name_or_path", adapter->config_path);
  return source->base != NULL;
}

// The adapter comes first, so that a fault in it is not reported after a long download.
bool source_open(ModelSource *out, const char *name, HubFiles files, const minf_options *options,
                 Error *error) {
  *out = (ModelSource){0};
  const char *lora = option_text(options, OPTION_LORA);
  if (*lora) {
    char *path = source_locate(lora, NULL, HUB_ADAPTER, options, error);
    const bool opened = path && open_adapter(&out->adapter, path, files, error);
    free(path);
    if (!opened) return false;
  }
  out->path =
      source_locate(name, option_text(options, OPTION_REVISION), remaining_files(out, files), options, error);
  if (!out->path || !adapter_is_alone(out->path)) return out->path != NULL;
  if (*lora)
    return FAIL(error, ERROR_USAGE, "%s is an adapter too; the lora option needs a whole model", name);
  return open_adapter(&out->adapter, out->path, files, error) && locate_base(out, files, options, error);
}

void source_close(ModelSource *source) {
  adapter_close(&source->adapter);
  free(source->base);
  free(source->path);
}
