// What a checkpoint adds to a chat's request beside sampling: where a reply ends, and what it never holds.
#pragma once

#include "engine/api/model.h"

// Fills model->chat_defaults from generation_config.json, with a notice for each setting that is not obeyed.
bool chat_defaults_read(minf_model *model, const Notices *notices, Error *error);
