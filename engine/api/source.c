#include "engine/api/source.h"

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
