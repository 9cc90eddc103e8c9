// Reads how a request wants its tokens sampled.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <sys/random.h>
#include "tools/server/openai/openai.h"

enum { MAX_N = 128, MAX_TOP_TOKENS = 20 };

// Each would change the result, so it is refused unless it has a value that asks for nothing.
static const struct {
  const char *name, *harmless[2];
} unsupported[] = {
    {"tools", {"[]"}},
    {"functions", {"[]"}},
    {"tool_choice", {"\"none\"", "\"auto\""}},
    {"function_call", {"\"none\"", "\"auto\""}},
    {"response_format", {"{\"type\":\"text\"}", "{}"}},
    {"modalities", {"[\"text\"]"}},
    {"audio", {0}},
    {"web_search_options", {0}},
    {"reasoning_effort", {0}},
    // Other servers' extensions.
    {"grammar", {"\"\""}},
    {"json_schema", {0}},
    {"structured_outputs", {0}},
    {"guided_json", {0}},
    {"guided_regex", {0}},
    {"guided_choice", {0}},
    {"guided_grammar", {0}},
    {"min_tokens", {"0"}},
    {"stop_token_ids", {"[]"}},
    {"use_beam_search", {"false"}},
    {"continue_final_message", {"false"}},
    {"add_generation_prompt", {"true"}},
    {"chat_template", {0}},
};

static bool check_supported(const Members *fields, Problem *problem) {
  for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
    const char *name = unsupported[i].name, *const *harmless = unsupported[i].harmless;
    const JsonSpan value = field_value(fields, name);
    if (!value.at || (harmless[0] && value_is(value, harmless[0])) ||
        (harmless[1] && value_is(value, harmless[1])))
      continue;
    problem_set(problem, 400, name, "unsupported_parameter", "%s is not supported; leave it out", name);
    return false;
  }
  return true;
}

static bool check_model(JsonSpan value, const Service *service, Problem *problem) {
  TextBuffer name = {0};
  if (value.at && read_string(&name, value, "model", problem) && service->checks_name &&
      (name.length != strlen(service->name) || strcmp(name.bytes, service->name) != 0)) {
    problem_set(problem, 404, "model", "model_not_found", "this server's model is %s", service->name);
  }
  buffer_free(&name);
  return !problem->status;
}

// The library checks the number, as it was written. For a list, `item` comes before it with a colon.
static bool set_number(Job *job, const char *option, const char *item, JsonSpan value, const char *param) {
  const int kind = value_kind(value);
  if (kind != '-' && (kind < '0' || kind > '9'))
    return BAD_INPUT(&job->problem, param, "%s: expected a number", param);
  TextBuffer text = {0};
  if (item) buffer_format(&text, "%s:", item);
  buffer_add(&text, value.at, (size_t)(value.end - value.at));
  const bool is_set = is_whole(&text, &job->problem) && job_set(job, option, text.bytes, param);
  buffer_free(&text);
  return is_set;
}

static bool read_numbers(Job *job, const Members *fields, const Service *service) {
  static const char *const numbers[][2] = {
      {"temperature", "temperature"},
      {"top_p", "top-p"},
      {"top_k", "top-k"},
      {"min_p", "min-p"},
      {"repetition_penalty", "repetition-penalty"},
      {"presence_penalty", "presence-penalty"},
      {"frequency_penalty", "frequency-penalty"},
  };
  if (!job_set(job, "temperature", "1", NULL)) return false;
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    const char *param = numbers[i][0], *option = numbers[i][1];
    const JsonSpan value = field_value(fields, param);
    const char *preferred = job->is_chat ? minf_model_default(service->model, option) : NULL;
    if (!value.at && preferred && !job_set(job, option, preferred, param)) return false;
    if (!value.at || (!strcmp(param, "top_k") && value_is(value, "-1"))) continue;  // vLLM's way to say "all"
    if (!set_number(job, option, NULL, value, param)) return false;
  }
  return true;
}

static bool draw_bits(uint64_t *bits, Problem *problem) {
  return getentropy(bits, sizeof *bits) == 0 ||
         REFUSE(problem, 500, NULL, "the system gives no random numbers");
}

static bool read_seed(Job *job, JsonSpan value) {
  job->has_seed = value.at != NULL;
  if (!job->has_seed) return draw_bits(&job->seed, &job->problem);
  char *end = NULL;
  errno = 0;
  job->seed = strtoull(value.at, &end, 10);  // a negative one wraps around
  return (end == value.end && !errno) ||
         BAD_INPUT(&job->problem, "seed", "seed must be a whole number of 64 bits");
}

static bool add_stop(Job *job, JsonSpan value) {
  TextBuffer stop = {0};
  if (read_string(&stop, value, "stop", &job->problem) && stop.length) {
    if (strlen(stop.bytes) < stop.length) {
      problem_set(&job->problem, 400, "stop", NULL, "stop cannot hold U+0000");
    } else {
      job_set(job, "stop", stop.bytes, "stop");
    }
  }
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

static bool read_biases(Job *job, JsonSpan value, int vocabulary) {
  const char *const param = "logit_bias";
  if (value.at && *value.at != '{') return BAD_INPUT(&job->problem, param, "logit_bias: expected an object");
  TextBuffer id = {0};
  for (JsonSpan item;
       !job->problem.status && next_item(&value, &id, &item) && is_whole(&id, &job->problem);) {
    if (strspn(id.bytes, "0123456789") < id.length || strtoll(id.bytes, NULL, 10) >= vocabulary) {
      problem_set(&job->problem, 400, param, NULL, "the keys of logit_bias must be token ids from 0 to %d",
                  vocabulary - 1);
    } else {
      set_number(job, "logit-bias", id.bytes, item, param);
    }
  }
  buffer_free(&id);
  return !job->problem.status;
}

bool read_parameters(Job *job, const Members *fields, const Service *service) {
  Problem *problem = &job->problem;
  Members stream_options;
  bool ignores_eos = false;
  job->n = 1;
  return draw_bits(&job->id, problem) && check_model(field_value(fields, "model"), service, problem) &&
         check_supported(fields, problem) && read_numbers(job, fields, service) &&
         read_seed(job, field_value(fields, "seed")) && read_stops(job, field_value(fields, "stop")) &&
         read_biases(job, field_value(fields, "logit_bias"), service->vocabulary) &&
         read_integer(&job->n, fields, "n", 1, MAX_N, problem) &&
         read_integer(&job->max_tokens, fields, "max_tokens", 0, INT32_MAX, problem) &&
         read_flag(&ignores_eos, fields, "ignore_eos", problem) &&
         read_flag(&job->streams, fields, "stream", problem) &&
         read_object(&stream_options, field_value(fields, "stream_options"), "stream_options", problem) &&
         read_flag(&job->reports_usage, &stream_options, "include_usage", problem) &&
         (!ignores_eos || job_set(job, "ignore-eos", "on", NULL));
}

bool ask_for_logprobs(Job *job, const Members *fields, const char *param) {
  int count = 0;
  job->has_logprobs = true;
  return read_integer(&count, fields, param, 0, MAX_TOP_TOKENS, &job->problem) &&
         job_set(job, "logprobs", "on", NULL) && job_set_integer(job, "top-logprobs", count) &&
         (!job->echoes || job_set(job, "score-from", "1", NULL));
}
