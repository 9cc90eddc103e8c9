#include "tools/cli/chat_settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tools/common/terminal.h"

static const char *const names[CHAT_SETTING_COUNT] = {
    "temperature",       "top-k", "top-p",      "min-p",   "repetition-penalty", "presence-penalty",
    "frequency-penalty", "seed",  "max-tokens", "thinking"};

static size_t index_of(const char *name) {
  size_t index = 0;
  while (index < CHAT_SETTING_COUNT && strcmp(names[index], name) != 0) index++;
  return index;
}

// A NULL value goes back to the checkpoint's.
static minf_status set_choice(ChatSettings *settings, size_t index, const char *value) {
  const char *name = names[index];
  const minf_status status =
      minf_options_set(settings->options, name, value ? value : minf_model_default(settings->model, name));
  if (status != MINF_OK) return status;
  buffer_cut(&settings->chosen[index], 0);
  buffer_put(&settings->chosen[index], value ? value : "");
  return MINF_OK;
}

ChatSettings chat_settings_open(minf_options *options, const minf_model *model, const Arguments *arguments) {
  ChatSettings settings = {.options = options, .model = model};
  for (size_t i = 0; i < CHAT_SETTING_COUNT; i++)
    check(set_choice(&settings, i, argument(arguments, names[i])));
  check(minf_options_add_chat_eos(options, model));
  return settings;
}

void chat_settings_close(ChatSettings *settings) {
  for (size_t i = 0; i < CHAT_SETTING_COUNT; i++) buffer_free(&settings->chosen[i]);
  minf_options_free(settings->options);
}

const char *chat_setting(const ChatSettings *settings, const char *name) {
  const TextBuffer *chosen = &settings->chosen[index_of(name)];
  const char *value = chosen->length ? chosen->bytes : minf_model_default(settings->model, name);
  return value ? value : "";
}

void chat_settings_change(ChatSettings *settings, char *words) {
  char *rest = NULL;
  const char *name = strtok_r(words, " =", &rest);
  if (!name) return;
  const size_t index = index_of(name + strspn(name, "-"));
  if (index == CHAT_SETTING_COUNT) {
    TextBuffer list = {0};
    for (size_t i = 0; i < CHAT_SETTING_COUNT; i++) buffer_format(&list, "%s%s", i ? ", " : "", names[i]);
    note("'%s' is none of %s", name, list.bytes);
    buffer_free(&list);
    return;
  }
  rest += strspn(rest, " =");
  for (char *end = rest + strlen(rest); end > rest && isspace((unsigned char)end[-1]);) *--end = '\0';
  if (index == index_of("max-tokens") && *rest && strtoll(rest, NULL, 10) < 1) {
    note("max-tokens must be 1 or more");
  } else if (set_choice(settings, index, *rest ? rest : NULL) != MINF_OK) {
    note("%s", minf_error_message());
  }
}

void chat_settings_show(const ChatSettings *settings) {
  TextBuffer line = {0};
  buffer_put(&line, strtod(chat_setting(settings, "temperature"), NULL) > 0 ? "sampled" : "greedy");
  for (int chosen = 0; chosen < 2; chosen++) {
    const size_t start = line.length;
    for (size_t i = 0; i < CHAT_SETTING_COUNT; i++) {
      const char *value = chat_setting(settings, names[i]);
      if (!*value || (settings->chosen[i].length > 0) != chosen) continue;
      const char *source = chosen ? "; yours:" : "; from generation_config.json:";
      buffer_format(&line, "%s %s %s", line.length > start ? "," : source, names[i], value);
    }
  }
  report("replies  %s", line.bytes);
  buffer_free(&line);
}
