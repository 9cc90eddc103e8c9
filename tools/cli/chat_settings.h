// What `chat` samples with: the user's choice, or else generation_config.json's, or else the default.
#pragma once

#include "tools/common/session.h"

enum { CHAT_SETTING_COUNT = 10 };

typedef struct {
  minf_options *options;
  const minf_model *model;
  TextBuffer chosen[CHAT_SETTING_COUNT];  // empty where the user chose nothing
} ChatSettings;

// Takes over `options`, which hold the flags.
ChatSettings chat_settings_open(minf_options *options, const minf_model *model, const Arguments *arguments);
void chat_settings_close(ChatSettings *settings);

// "" if neither the user nor the checkpoint gives one.
const char *chat_setting(const ChatSettings *settings, const char *name);

// `words` is "NAME VALUE", or "NAME" to take back a choice. What is wrong with them is said, and changes
// nothing.
void chat_settings_change(ChatSettings *settings, char *words);
void chat_settings_show(const ChatSettings *settings);
