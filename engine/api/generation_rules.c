#include "engine/api/generation_rules.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/api/reply_options.h"
#include "engine/api/status.h"
#include "engine/base/file.h"
#include "engine/base/memory.h"

enum { MAX_SUPPRESSED = 512 };  // half of a request's biases

static void notice_skipped(const Json *json, const Notices *notices) {
  // Each with the number that turns it off, if one does.
  static const struct {
    const char *field;
    double off;
  } skipped[] = {{"no_repeat_ngram_size", 0},
                 {"num_beams", 1},
                 {"num_return_sequences", 1},
                 {"min_length", 0},
                 {"typical_p", 1},
                 {"epsilon_cutoff", 0},
                 {"eta_cutoff", 0},
                 {"top_h", NAN},
                 {"penalty_alpha", 0},
                 {"guidance_scale", 1},
                 {"encoder_repetition_penalty", 1},
                 {"encoder_no_repeat_ngram_size", 0},
                 {"presence_penalty", 0},
                 {"frequency_penalty", 0},
                 {"token_healing", 0},
                 {"max_time", NAN},
                 {"bad_words_ids", NAN},
                 {"force_words_ids", NAN},
                 {"begin_suppress_tokens", NAN},
                 {"sequence_bias", NAN},
                 {"forced_bos_token_id", NAN},
                 {"forced_eos_token_id", NAN},
                 {"forced_decoder_ids", NAN},
                 {"exponential_decay_length_penalty", NAN},
                 {"dola_layers", NAN},
                 {"watermarking_config", NAN}};
  for (size_t i = 0; i < COUNT_OF(skipped); i++) {
    const Json field = json_field(json, skipped[i].field);
    const bool is_on = json_object_is_type(field.value, json_type_array)
                           ? json_count(&field) > 0
                           : field.value && json_object_get_double(field.value) != skipped[i].off;
    if (is_on) notice(notices, "%s: %s: is not implemented, and is ignored", json->file, field.path);
  }
}

// An item as the option's value, or NULL.
static const char *value_of(char out[32], const minf_model *model, const Json *item, Option option) {
  Error ignored;
  const char *text = NULL;
  if (option == OPTION_STOP)
    return model->tokenizer && json_get_text(&text, NULL, item, NULL, &ignored) ? text : NULL;
  const bool is_id = option == OPTION_LOGIT_BIAS;
  int number = -1;
  if (!json_get_int(&number, item, NULL, 0, is_id ? model->config.shape.vocabulary - 1 : INT32_MAX,
                    &ignored) ||
      number < 0)
    return NULL;
  snprintf(out, 32, "%d%s", number, is_id ? ":-inf" : "");
  return out;
}

static const struct {
  const char *field, *name;
  Option option;
} OBEYED[] = {{"stop_strings", "stop", OPTION_STOP},
              {"suppress_tokens", "logit-bias", OPTION_LOGIT_BIAS},
              {"min_new_tokens", "min-tokens", OPTION_MIN_TOKENS}};

static bool read_obeyed(minf_model *model, const Json *json, size_t row, const Notices *notices,
                        Error *error) {
  const Json field = json_field(json, OBEYED[row].field);
  const bool is_list = json_object_is_type(field.value, json_type_array);
  const size_t count = is_list ? json_count(&field) : field.value != NULL;
  size_t taken = 0;
  for (size_t i = 0; i < count && i < MAX_SUPPRESSED; i++) {
    const Json item = is_list ? json_item(&field, i) : field;
    char number[32];
    const char *value = value_of(number, model, &item, OBEYED[row].option);
    const minf_status status =
        value ? minf_options_set(model->generation_rules, OBEYED[row].name, value) : MINF_ERROR_USAGE;
    if (status == MINF_ERROR_MEMORY) return FAIL(error, ERROR_MEMORY, "out of memory");
    taken += status == MINF_OK;
  }
  if (taken < count) {
    notice(notices, "%s: %s: ignoring %zu of %zu values, which the option %s does not take", json->file,
           field.path, count - taken, count, OBEYED[row].name);
  }
  return true;
}

bool generation_rules_read(minf_model *model, const Notices *notices, Error *error) {
  static const char name[] = "generation_config.json";
  const char *folder = model->inventory.checkpoint.folder;
  if (!folder || !path_exists_in(folder, name)) return true;
  if (minf_options_create(&model->generation_rules, NULL) != MINF_OK)
    return FAIL(error, ERROR_MEMORY, "out of memory");
  char *path = path_join(folder, name, error);
  Json json = {0};
  bool read = path && json_read_file(&json, path, CONFIG_MAX_BYTES, error);
  for (size_t row = 0; read && row < COUNT_OF(OBEYED); row++)
    read = read_obeyed(model, &json, row, notices, error);
  if (read) notice_skipped(&json, notices);
  json_close(&json);
  free(path);
  return read;
}

static minf_status set_integer(minf_options *options, const char *name, int value) {
  char text[16];
  snprintf(text, sizeof text, "%d", value);
  return minf_options_set(options, name, text);
}

static minf_status add_items(minf_options *options, const minf_options *rules, Option option) {
  minf_status status = MINF_OK;
  for (const char *item = option_text(rules, option); *item && status == MINF_OK; item += strlen(item) + 1)
    status = minf_options_set(options, minf_option_field(option, "name"), item);
  return status;
}

minf_status generation_rules_apply(minf_options **ruled, const minf_options *options,
                                   const minf_model *model) {
  const minf_options *rules = model->generation_rules;
  const bool may_end = options_format(options) == OPTION_COUNT;  // a format says itself where a text ends
  const bool stops =
      may_end && option_was_given(rules, OPTION_STOP) && !option_is(options, OPTION_IGNORE_EOS, "on");
  const bool has_least =
      options_constraint(options) == OPTION_COUNT && !option_was_given(options, OPTION_MIN_TOKENS);
  const int least = has_least ? option_int(rules, OPTION_MIN_TOKENS) : 0;
  *ruled = NULL;
  if (option_int(options, OPTION_MAX_TOKENS) == 0 ||
      !(stops || least || option_was_given(rules, OPTION_LOGIT_BIAS)))
    return MINF_OK;
  minf_status status = minf_options_create(ruled, options);
  if (status == MINF_OK) status = add_items(*ruled, rules, OPTION_LOGIT_BIAS);
  if (status == MINF_OK && stops) status = add_items(*ruled, rules, OPTION_STOP);
  return status == MINF_OK && least ? set_integer(*ruled, "min-tokens", least) : status;
}

// Tuning a base model often teaches it to end a turn with a token that only the tokenizer's files name.
minf_status minf_options_add_chat_eos(minf_options *options, const minf_model *model) {
  if (!options || !model) return status_null_argument(__func__);
  const int32_t eos = model->tokenizer ? tokenizer_eos(model->tokenizer->inner) : -1;
  if (eos < 0 || eos >= model->config.shape.vocabulary || model_ends_at(model, eos) ||
      option_is(options, OPTION_IGNORE_EOS, "on"))
    return MINF_OK;
  return set_integer(options, "stop-token", eos);
}
