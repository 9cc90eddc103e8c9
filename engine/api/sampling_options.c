#include "engine/api/sampling_options.h"

#include <string.h>

#include "engine/base/memory.h"

enum { MAX_USER_BIASES = 1024 };
_Static_assert(MAX_USER_BIASES + MAX_HOLES <= MAX_BIASES, "a batch takes both kinds");

// Settings that mean the same give the same bytes, so that a back end takes its greedy path for all of them.
static void read_draw(Sampling *sampling, const minf_options *options, int sampleable) {
  const float temperature = option_float(options, OPTION_TEMPERATURE),
              top_p = option_float(options, OPTION_TOP_P);
  const int top_k = option_int(options, OPTION_TOP_K);
  if (temperature < SAMPLING_MIN_TEMPERATURE || top_p * (float)sampleable < 1) return;
  sampling->seed = option_uint64(options, OPTION_SEED);
  sampling->temperature = temperature;
  sampling->top_p = top_p;
  sampling->min_p = option_float(options, OPTION_MIN_P);
  sampling->top_k = top_k < sampleable ? top_k : 0;
}

// An id's last bias counts.
static void set_bias(Sequence *sequence, TokenBias wanted) {
  int at = 0;
  while (at < sequence->sampling.bias_count && sequence->biases[at].token != wanted.token) at++;
  sequence->biases[at] = wanted;
  sequence->sampling.bias_count += at == sequence->sampling.bias_count;
}

static bool read_biases(Sequence *sequence, const minf_model *model, const char *list, Error *error) {
  int count = 0;
  for (const char *item = list; *item; item += strlen(item) + 1) count++;
  if (count > MAX_USER_BIASES)
    return FAIL(error, ERROR_USAGE, "logit-bias has %d entries, and takes at most %d", count,
                MAX_USER_BIASES);
  if (count + model->hole_count == 0) return true;
  sequence->biases = allocate((size_t)count + model->hole_count, sizeof *sequence->biases, error);
  if (!sequence->biases) return false;
  for (const char *item = list; *item; item += strlen(item) + 1) {
    TokenBias wanted = {0};
    option_parse_bias(&wanted.token, &wanted.bias, item);
    if (wanted.token >= model->config.shape.vocabulary) {
      return FAIL(error, ERROR_INPUT, "logit-bias names token %d, but the model has only ids 0 to %d",
                  wanted.token, model->config.shape.vocabulary - 1);
    }
    set_bias(sequence, wanted);
  }
  for (int i = 0; i < model->hole_count; i++)
    set_bias(sequence, (TokenBias){model->holes[i], SAMPLING_BANNED});
  return true;
}

bool sampling_read(Sequence *sequence, const minf_model *model, const minf_options *options, Error *error) {
  Sampling *sampling = &sequence->sampling;
  *sampling = (Sampling){.top_p = 1,
                         .repetition_penalty = option_float(options, OPTION_REPETITION_PENALTY),
                         .presence_penalty = option_float(options, OPTION_PRESENCE_PENALTY),
                         .frequency_penalty = option_float(options, OPTION_FREQUENCY_PENALTY)};
  if (sampling_penalizes(sampling)) sampling->first_generated = sequence->prompt_count;
  read_draw(sampling, options, model->plan.shape.sampleable);
  return read_biases(sequence, model, option_text(options, OPTION_LOGIT_BIAS), error);
}
