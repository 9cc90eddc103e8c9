// Finding a model's family and reading its config, from a folder or from a preset.
#pragma once

#include "models/family.h"

// Whether `source` starts with "random:", and so has random weights and no tokenizer.
bool model_is_preset(const char *source);
// The config of "random:NAME". NAME is a preset such as gpt2-medium, or else a config.json or its folder.
bool model_config_preset(ModelConfig *config, const char *source, const Notices *notices, Error *error);

// Reads a parsed config.json of any family, and refuses other architectures by name. `notices` may be NULL.
bool model_config_parse(ModelConfig *config, const Json *json, const Notices *notices, Error *error);
// Reads the folder's config.json, and its generation_config.json if it has one.
bool model_config_read(ModelConfig *config, const char *folder, const Notices *notices, Error *error);
// Fails as model_config_read would for config.json alone.
bool model_config_check(const char *folder, Error *error);
