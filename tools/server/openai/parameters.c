// Reads the fields that both kinds of completion share: how many choices, where they end, and in what form.
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <sys/random.h>
#include "tools/server/openai/openai.h"

enum { MAX_N = 128, MAX_TOP_TOKENS = 20 };

bool check_model(JsonSpan value, const Service *service, Problem *problem) {
  TextBuffer name = {0};
  if (value.at && read_string(&name, value, "model", problem) && service->checks_name &&
      (name.length != strlen(service->name) || strcmp(name.bytes, service->name) != 0)) {
    problem_set(problem, 404, "model", "model_not_found", "this server's model is %s", service->name);
  }
  buffer_free(&name);
  return !problem->status;
}

static bool draw_bits(uint64_t *bits, Problem *problem) {
  return getentropy(bits, sizeof *bits) == 0 ||
         REFUSE(problem, 500, NULL, "the system gives no random numbers");
}

// To llama.cpp and vLLM, -1 asks for a random seed. Any other negative one wraps around.
static bool read_seed(Job *job, JsonSpan value) {
  job->has_seed = value.at && !value_is(value, "-1");
  if (!job->has_seed) return draw_bits(&job->seed, &job->problem);
  char *end = NULL;
  errno = 0;
  job->seed = strtoull(value.at, &end, 10);
  if (end == value.end && !errno) return true;
  const double number = value_number(value);  // such as 7.0
  if (!(fabs(number) <= 0x1p53) || number != floor(number))
    return BAD_INPUT(&job->problem, "seed", "seed must be a whole number of 64 bits");
  job->seed = (uint64_t)(int64_t)number;
  return true;
}

static bool add_stop(Job *job, JsonSpan value) {
  TextBuffer stop = {0};
  if (read_c_string(&stop, value, "stop", &job->problem) && stop.length)
    job_set(job, "stop", stop.bytes, "stop");
  buffer_free(&stop);
  return !job->problem.status;
}

static bool read_stops(Job *job, JsonSpan value) {
  if (value_kind(value) != '[') return !value.at || add_stop(job, value);
  for (JsonSpan item; next_item(&value, NULL, &item);) {
    if (!add_stop(job, item)) return false;
  }
  return true;
}

// Of several limits the lowest counts, but max_completion_tokens replaces max_tokens. -1 is no limit.
static bool read_lengths(Job *job, const Members *fields, const Service *service) {
  const char *const names[] = {
      field_value(fields, "max_completion_tokens").at ? "max_completion_tokens" : "max_tokens", "n_predict",
      "max_new_tokens", "max_output_tokens"};
  if (service->has_token_limit) job->max_tokens = service->token_limit;
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    if (!field_value(fields, names[i]).at) continue;
    int limit = 0;
    if (!read_integer(&limit, fields, names[i], -1, INT32_MAX, &job->problem)) return false;
    if (job->limit_param && (limit < 0 || limit >= job->max_tokens)) continue;
    job->max_tokens = limit < 0 ? service->context : limit;
    job->limit_param = limit < 0 ? NULL : names[i];
  }
  if (!read_integer(&job->min_tokens, fields, "min_tokens", 0, INT32_MAX, &job->problem)) return false;
  if (job->min_tokens > job->max_tokens)
    return BAD_INPUT(&job->problem, "min_tokens", "min_tokens is above the limit of %d new tokens",
                     job->max_tokens);
  return !field_value(fields, "min_tokens").at || job_set_integer(job, "min-tokens", job->min_tokens);
}

static bool read_choice_count(Job *job, const Members *fields) {
  int n = 1, alias = 1, best_of = 1;
  if (!read_integer(&n, fields, "n", 1, MAX_N, &job->problem) ||
      !read_integer(&alias, fields, "n_cmpl", 1, MAX_N, &job->problem) ||
      !read_integer(&best_of, fields, "best_of", 1, INT32_MAX, &job->problem))
    return false;
  job->n = max_int(n, alias);
  if (n > 1 && alias > 1 && n != alias) return BAD_INPUT(&job->problem, "n_cmpl", "n_cmpl and n disagree");
  return best_of <= job->n || refuse_field("best_of", " above n", &job->problem);
}

static bool read_switches(Job *job, const Members *fields) {
  static const struct {
    const char *param, *option;
    bool turns_on;  // the field's value that does
  } switches[] = {
      {"ignore_eos", "ignore-eos", true},
      {"include_stop_str_in_output", "keep-stop", true},
      {"skip_special_tokens", "skip-special-tokens", true},
      {"cache_prompt", "private", false},
  };
  for (size_t i = 0; i < COUNT_OF(switches); i++) {
    bool value = !switches[i].turns_on;
    if (!read_flag(&value, fields, switches[i].param, &job->problem) ||
        (value == switches[i].turns_on && !job_set(job, switches[i].option, "on", NULL)))
      return false;
  }
  job->ignores_eos = value_is(field_value(fields, "ignore_eos"), "true");
  // A salt keeps others from finding a prompt in the cache. Here nobody finds it.
  return !field_value(fields, "cache_salt").at || job_set(job, "private", "on", NULL);
}

static bool read_truncation(Job *job, const Members *fields) {
  const JsonSpan side = field_value(fields, "truncation_side");
  job->keeps_start = value_is(side, "\"right\"");
  if (side.at && !job->keeps_start && !value_is(side, "\"left\""))
    return BAD_INPUT(&job->problem, "truncation_side", "truncation_side must be left or right");
  const char *const param = "truncate_prompt_tokens";
  if (value_is(field_value(fields, param), "0"))
    return BAD_INPUT(&job->problem, param, "%s cannot be 0", param);
  return read_integer(&job->kept_tokens, fields, param, -1, INT32_MAX, &job->problem);
}

static bool read_form(Job *job, const Members *fields) {
  Problem *problem = &job->problem;
  Members stream_options;
  return read_flag(&job->streams, fields, "stream", problem) &&
         read_object(&stream_options, field_value(fields, "stream_options"), "stream_options", problem) &&
         read_flag(&job->reports_usage, &stream_options, "include_usage", problem) &&
         read_flag(&job->repeats_usage, &stream_options, "continuous_usage_stats", problem) &&
         read_flag(&job->has_ids, fields, "return_token_ids", problem) &&
         read_flag(&job->names_by_id, fields, "return_tokens_as_token_ids", problem);
}

bool read_parameters(Job *job, const Members *fields, const Service *service) {
  Problem *problem = &job->problem;
  return draw_bits(&job->id, problem) && check_model(field_value(fields, "model"), service, problem) &&
         check_completion_fields(fields, problem) &&
         (job->is_chat || check_chat_only_fields(fields, problem)) && read_sampling(job, fields, service) &&
         read_seed(job, field_value(fields, "seed")) && read_stops(job, field_value(fields, "stop")) &&
         read_token_list(job, fields, "stop_token_ids", "stop-token", service) &&
         read_lengths(job, fields, service) && read_choice_count(job, fields) && read_switches(job, fields) &&
         read_truncation(job, fields) && read_form(job, fields) && read_format(job, fields) &&
         (!job->is_chat || succeeded(problem, NULL, minf_options_add_chat_eos(job->options, service->model)));
}

bool ask_for_logprobs(Job *job, const Members *fields, const char *param) {
  job->has_logprobs = true;
  return read_integer(&job->top_count, fields, param, 0, MAX_TOP_TOKENS, &job->problem) &&
         job_set(job, "logprobs", "on", NULL) && job_set_integer(job, "top-logprobs", job->top_count) &&
         (!job->echoes || job_set(job, "score-from", "1", NULL));
}
