#include "engine/biases.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"

enum { MAX_LISTED = 1024 };  // by one option
_Static_assert(MAX_LISTED + MAX_HOLES <= MAX_BIASES,
               "a batch takes logit-bias beside the ids without a token");

static const char *next_item(const char *item) { return item + strlen(item) + 1; }

static bool count_items(int *count, const minf_options *options, Option option, Error *error) {
  *count = 0;
  for (const char *item = option_text(options, option); *item; item = next_item(item)) ++*count;
  return *count <= MAX_LISTED || FAIL(error, ERROR_USAGE, "%s has %d entries, and takes at most %d",
                                      minf_option_field(option, "name"), *count, MAX_LISTED);
}

static bool check_id(int32_t id, const minf_model *model, Option option, Error *error) {
  const int vocabulary = model->config.shape.vocabulary;
  return id < vocabulary || FAIL(error, ERROR_INPUT, "%s names token %d, but the model has only ids 0 to %d",
                                 minf_option_field(option, "name"), id, vocabulary - 1);
}

bool token_list_read(TokenList *list, const minf_model *model, const minf_options *options, Option option,
                     int spare, Error *error) {
  int count = 0;
  if (!count_items(&count, options, option, error)) return false;
  if (count + spare == 0) return true;
  list->ids = allocate((size_t)count + spare, sizeof *list->ids, error);
  if (!list->ids) return false;
  for (const char *item = option_text(options, option); *item; item = next_item(item)) {
    list->ids[list->count] = (int32_t)strtol(item, NULL, 10);
    if (!check_id(list->ids[list->count++], model, option, error)) return false;
  }
  return true;
}

bool token_list_has(TokenList list, int32_t id) {
  for (int i = 0; i < list.count; i++) {
    if (list.ids[i] == id) return true;
  }
  return false;
}

// An id's entry, which starts at 0.
static float *bias_of(Biases *biases, int32_t id) {
  int at = 0;
  while (at < biases->count && biases->items[at].token != id) at++;
  if (at == biases->count) biases->items[biases->count++] = (TokenBias){id, 0};
  return &biases->items[at].bias;
}

// A batch has no room to ban all the other tokens. This bias puts the allowed ones out of their reach, over
// all that logits, penalties and noise can differ by.
static float lift_of(const Sequence *sequence) {
  enum { LOGIT_RANGE = 512, BIAS_RANGE = 128, NOISE_RANGE = 48 };
  const Sampling *sampling = &sequence->sampling;
  const float new_tokens = (float)(sequence->rows + 1 - sequence->prompt_count);
  return LOGIT_RANGE * fmaxf(sampling->repetition_penalty, 1 / sampling->repetition_penalty) + BIAS_RANGE +
         fabsf(sampling->frequency_penalty) * new_tokens + NOISE_RANGE * sampling->temperature;
}

static bool check_biases(const Biases *biases, const minf_model *model, TokenList allowed, Error *error) {
  if (biases->count > MAX_BIASES) {
    return FAIL(error, ERROR_USAGE,
                "logit-bias, allow-token and min-tokens together act on %d tokens, and may on at most %d",
                biases->count, MAX_BIASES);
  }
  const int sampleable = model->plan.shape.sampleable;
  int banned = 0, open = 0;
  for (int i = 0; i < biases->count; i++) {
    if (biases->items[i].token < sampleable) ++*(biases->items[i].bias == SAMPLING_BANNED ? &banned : &open);
  }
  return (allowed.count ? open > 0 : banned < sampleable) ||
         FAIL(error, ERROR_INPUT, "logit-bias, allow-token and min-tokens leave no token to choose");
}

bool biases_read(Biases *biases, const Sequence *sequence, const minf_model *model,
                 const minf_options *options, TokenList allowed, TokenList banned, Error *error) {
  int count = 0;
  if (!count_items(&count, options, OPTION_LOGIT_BIAS, error)) return false;
  count += allowed.count + banned.count + model->hole_count;
  if (count == 0) return true;
  biases->items = allocate(count, sizeof *biases->items, error);
  if (!biases->items) return false;
  const float lift = allowed.count ? lift_of(sequence) : 0;
  for (int i = 0; i < allowed.count; i++) *bias_of(biases, allowed.ids[i]) = lift;
  // An id's last bias counts.
  for (const char *item = option_text(options, OPTION_LOGIT_BIAS); *item; item = next_item(item)) {
    TokenBias wanted = {0};
    option_parse_bias(&wanted.token, &wanted.bias, item);
    if (!check_id(wanted.token, model, OPTION_LOGIT_BIAS, error)) return false;
    if (!allowed.count || token_list_has(allowed, wanted.token))
      *bias_of(biases, wanted.token) = wanted.bias + lift;  // which leaves a ban as it is
  }
  for (int i = 0; i < banned.count; i++) *bias_of(biases, banned.ids[i]) = SAMPLING_BANNED;
  for (int i = 0; i < model->hole_count; i++) *bias_of(biases, model->holes[i]) = SAMPLING_BANNED;
  return check_biases(biases, model, allowed, error);
}
