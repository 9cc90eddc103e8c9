// Reads how a request wants its tokens chosen.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/server/openai/openai.h"

// The library checks the number, as it was written. For a list, `item` comes before it with a colon.
static bool set_number(Job *job, const char *option, const char *item, JsonSpan value, const char *param) {
  if (isnan(value_number(value))) return BAD_INPUT(&job->problem, param, "%s: expected a number", param);
  TextBuffer text = {0};
  if (item) buffer_format(&text, "%s:", item);
  buffer_add(&text, value.at, (size_t)(value.end - value.at));
  const bool is_set = is_whole(&text, &job->problem) && job_set(job, option, text.bytes, param);
  buffer_free(&text);
  return is_set;
}

// The job's options start with those of the command line, which outrank the checkpoint's.
static bool set_defaults(Job *job, const Service *service) {
  for (size_t i = 0; i < SAMPLING_FLAG_COUNT; i++) {
    const char *option = SAMPLING_FLAGS[i],
               *value = job->is_chat ? minf_model_default(service->model, option) : NULL;
    if (!value && !strcmp(option, "temperature")) value = "1";
    if (value && !service->sampling_flags[i] && !job_set(job, option, value, NULL)) return false;
  }
  return true;
}

static bool read_numbers(Job *job, const Members *fields) {
  static const char *const numbers[][2] = {
      {"temperature", "temperature"},
      {"top_p", "top-p"},
      {"min_p", "min-p"},
      {"repeat_penalty", "repetition-penalty"},
      {"repetition_penalty", "repetition-penalty"},
      {"presence_penalty", "presence-penalty"},
      {"frequency_penalty", "frequency-penalty"},
  };
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    const JsonSpan value = field_value(fields, numbers[i][0]);
    if (value.at && !set_number(job, numbers[i][1], NULL, value, numbers[i][0])) return false;
  }
  int top_k = 0;  // vLLM says -1 for all
  bool samples = true;
  return read_integer(&top_k, fields, "top_k", -1, INT32_MAX, &job->problem) &&
         (!field_value(fields, "top_k").at || job_set_integer(job, "top-k", max_int(top_k, 0))) &&
         read_flag(&samples, fields, "do_sample", &job->problem) &&
         (samples || job_set(job, "temperature", "0", NULL));
}

static bool differs(const Members *fields, const char *name, double plain) {
  const JsonSpan value = field_value(fields, name);
  return value.at && value_number(value) != plain;
}

// llama.cpp has a name of its own for the repetition penalty, and a window for all three.
static bool reconcile_penalties(Job *job, const Members *fields, const Service *service) {
  const JsonSpan alias = field_value(fields, "repeat_penalty");
  const bool by_alias = differs(fields, "repeat_penalty", 1),
             by_name = differs(fields, "repetition_penalty", 1);
  if (by_alias && by_name && differs(fields, "repetition_penalty", value_number(alias)))
    return BAD_INPUT(&job->problem, "repeat_penalty", "repeat_penalty and repetition_penalty disagree");
  if (by_alias && !set_number(job, "repetition-penalty", NULL, alias, "repeat_penalty")) return false;
  const bool penalizes = by_alias || by_name || differs(fields, "presence_penalty", 0) ||
                         differs(fields, "frequency_penalty", 0);
  int window = -1;
  return read_integer(&window, fields, "repeat_last_n", -1, INT32_MAX, &job->problem) &&
         (!penalizes || window == -1 || window >= service->context ||
          refuse_field("repeat_last_n", ", as penalties count the whole text; leave it out", &job->problem));
}

// A bias of false is a ban.
static bool add_bias(Job *job, const char *id, JsonSpan bias) {
  if (value_kind(bias) == 'f') bias = literal_span("-inf");
  return set_number(job, "logit-bias", id, bias, "logit_bias");
}

// An object from id to bias, or llama.cpp's list of pairs.
static bool read_biases(Job *job, JsonSpan value, int vocabulary) {
  const char *const param = "logit_bias";
  const bool has_pairs = value_kind(value) == '[';
  if (value.at && !has_pairs && *value.at != '{')
    return BAD_INPUT(&job->problem, param, "logit_bias: expected an object, or a list of [id, bias] pairs");
  TextBuffer id = {0};
  for (JsonSpan bias; !job->problem.status && next_item(&value, has_pairs ? NULL : &id, &bias);) {
    if (has_pairs) {
      JsonSpan pair = bias, first = {0};
      int number = -1;
      if (value_kind(pair) == '[' && count_items(pair) == 2 && next_item(&pair, NULL, &first) &&
          next_item(&pair, NULL, &bias))
        value_integer(&number, first, 0, INT32_MAX);
      buffer_cut(&id, 0);
      buffer_format(&id, "%d", number);
    }
    if (!is_whole(&id, &job->problem)) break;
    if (strspn(id.bytes, "0123456789") < id.length || strtoll(id.bytes, NULL, 10) >= vocabulary) {
      problem_set(&job->problem, 400, param, NULL, "logit_bias must pair token ids from 0 to %d with numbers",
                  vocabulary - 1);
    } else {
      add_bias(job, id.bytes, bias);
    }
  }
  buffer_free(&id);
  return !job->problem.status;
}

bool read_token_list(Job *job, const Members *fields, const char *param, const char *option,
                     const Service *service) {
  enum { MAX_IDS = 1024 };
  const JsonSpan value = field_value(fields, param);
  int32_t *ids = NULL;
  size_t count = 0;
  bool is_read = !value.at || read_ids(&ids, &count, value, service->vocabulary, param, &job->problem);
  if (is_read && count > MAX_IDS)
    is_read = BAD_INPUT(&job->problem, param, "%s takes at most %d ids", param, MAX_IDS);
  for (size_t i = 0; is_read && i < count; i++) is_read = job_set_integer(job, option, ids[i]);
  free(ids);
  return is_read;
}

bool read_sampling(Job *job, const Members *fields, const Service *service) {
  if (value_is(field_value(fields, "allowed_token_ids"), "[]"))
    return BAD_INPUT(&job->problem, "allowed_token_ids", "allowed_token_ids is empty, which leaves no token");
  return set_defaults(job, service) && read_numbers(job, fields) &&
         reconcile_penalties(job, fields, service) &&
         read_biases(job, field_value(fields, "logit_bias"), service->vocabulary) &&
         read_token_list(job, fields, "allowed_token_ids", "allow-token", service);
}
