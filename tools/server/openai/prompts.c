// Reads the bodies of a completion and of the tokenizer's routes, as far as their texts and tokens.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/server/openai/openai.h"

enum { DEFAULT_MAX_TOKENS = 16, MAX_PROMPTS = 2048 };

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Choices that are held back take no places, so one job never fills the queue.
bool make_prompts(Job *job, Service *service, size_t count) {
  const int64_t places =
      smaller((int64_t)count * job->n, smaller(service->share, (service->capacity + 1) / 2));
  if (!job_reserve(job, service, places - job->places)) return false;
  job->prompts = request_items(count, sizeof(Prompt), &job->problem);
  if (job->prompts) job->prompt_count = count;
  return job->prompts != NULL;
}

static bool add_detokenized(TextBuffer *text, const Prompt *prompt, const char *param, const Service *service,
                            Problem *problem) {
  char *bytes = NULL;
  size_t length = 0;
  const minf_status status = minf_detokenize(service->tokenizer, prompt->ids, prompt->count, &bytes, &length);
  buffer_add(text, bytes, length);
  minf_free(bytes);
  return succeeded(problem, param, status) && is_whole(text, problem);
}

bool truncate_prompt(const Job *job, Prompt *prompt, const Service *service) {
  const int fitting = max_int(service->context - (job->limit_param ? job->max_tokens : 1), 1);
  const size_t kept = job->kept_tokens < 0 ? fitting : job->kept_tokens;
  if (kept == 0 || prompt->count <= kept) return false;
  if (!job->keeps_start) memmove(prompt->ids, prompt->ids + prompt->count - kept, kept * sizeof *prompt->ids);
  prompt->count = kept;
  return true;
}

// LiteLLM and LangChain know this error by the words "prompt is too long" and "maximum context length is".
bool check_length(Job *job, const Prompt *prompt, const char *param, const Service *service) {
  const char *const limit = job->limit_param ? job->limit_param : "min_tokens";
  const int asked = job->limit_param ? job->max_tokens : job->min_tokens;
  if (prompt->count <= (size_t)service->context && asked <= job_new_tokens(job, prompt, service)) return true;
  char more[80] = "";
  if (asked) snprintf(more, sizeof more, " and %s adds %d", limit, asked);
  problem_set(
      &job->problem, 400, param, "context_length_exceeded",
      "the prompt is too long: this model's maximum context length is %d tokens, but the prompt has %zu%s",
      service->context, prompt->count, more);
  return false;
}

static bool read_prompt(Job *job, Prompt *prompt, JsonSpan value, const char *param, const Service *service) {
  Problem *problem = &job->problem;
  prompt->came_as_ids = value_kind(value) == '[';
  if (prompt->came_as_ids) {
    if (!read_ids(&prompt->ids, &prompt->count, value, service->vocabulary, param, problem)) return false;
    if (prompt->count == 0) return BAD_INPUT(problem, param, "%s holds an empty list", param);
  } else if (!read_string(&prompt->text, value, param, problem) ||
             !succeeded(
                 problem, param,
                 minf_tokenize(service->tokenizer, job->options, prompt->text.bytes, prompt->text.length,
                               &prompt->ids, job->has_logprobs ? &prompt->spans : NULL, &prompt->count))) {
    return false;
  }
  const bool is_cut = truncate_prompt(job, prompt, service);
  if (!check_length(job, prompt, param, service)) return false;
  if (!is_cut && !prompt->came_as_ids) return true;
  // Only its ids tell its text.
  buffer_free(&prompt->text);
  minf_free(prompt->spans);
  prompt->spans = NULL;
  return !job->echoes || add_detokenized(&prompt->text, prompt, param, service, problem);
}

bool read_prompts(Job *job, const Members *fields, const char *param, Service *service) {
  const JsonSpan value = field_value(fields, param);
  if (value_kind(value) != '"' && value_kind(value) != '[')
    return BAD_INPUT(&job->problem, param, "%s must be a string, a list of token ids, or a list of either",
                     param);
  JsonSpan rest = value, item = {0};
  if (*value.at == '[') next_item(&rest, NULL, &item);
  const bool is_list = value_kind(item) == '"' || value_kind(item) == '[';
  const size_t count = is_list ? count_items(value) : 1;
  if (count > MAX_PROMPTS) return BAD_INPUT(&job->problem, param, "give at most %d %ss", MAX_PROMPTS, param);
  if (!make_prompts(job, service, count)) return false;
  if (!is_list) item = value;
  for (size_t i = 0; i < job->prompt_count; i++) {
    if (i) next_item(&rest, NULL, &item);
    if (!read_prompt(job, &job->prompts[i], item, param, service)) return false;
  }
  return true;
}

bool read_special_tokens(Job *job, const Members *fields, const char *param) {
  bool adds = true;
  return read_flag(&adds, fields, param, &job->problem) && (adds || job_set(job, "add-bos", "off", NULL));
}

bool read_completion(Job *job, const Members *fields, Service *service) {
  const JsonSpan logprobs = field_value(fields, "logprobs"), top = field_value(fields, "top_logprobs");
  if (top.at && !value_is(top, "0") && value_number(top) != value_number(logprobs))
    return refuse_field("top_logprobs", " outside a chat; give the number as logprobs", &job->problem);
  job->max_tokens = DEFAULT_MAX_TOKENS;
  // A completion has no place for reasoning apart from its text, whatever the command line says for chats.
  if (!job_set(job, "thinking", NULL, NULL) || !job_set(job, "split-reasoning", NULL, NULL)) return false;
  return read_parameters(job, fields, service) && read_special_tokens(job, fields, "add_special_tokens") &&
         read_flag(&job->echoes, fields, "echo", &job->problem) &&
         (!logprobs.at || value_is(logprobs, "false") || ask_for_logprobs(job, fields, "logprobs")) &&
         read_prompts(job, fields, "prompt", service);
}

bool read_tokenize(Job *job, const Members *fields, Service *service) {
  TextBuffer text = {0};
  int32_t *ids = NULL;
  size_t count = 0;
  if (check_tokenize_fields(fields, &job->problem) &&
      read_special_tokens(job, fields, "add_special_tokens") &&
      read_special_tokens(job, fields, "add_special") &&
      read_string(&text, field_value(fields, "prompt"), "prompt", &job->problem) &&
      succeeded(
          &job->problem, "prompt",
          minf_tokenize(service->tokenizer, job->options, text.bytes, text.length, &ids, NULL, &count))) {
    json_begin(&job->output, NULL, '{');
    json_put_ids(&job->output, "tokens", ids, count);
    json_put_integer(&job->output, "count", (int64_t)count);
    json_put_integer(&job->output, "max_model_len", service->context);
    json_end(&job->output, '}');
  }
  minf_free(ids);
  buffer_free(&text);
  return !job->problem.status;
}

// An id of a few digits may stand for a long token, so the size is checked before there is any text.
static size_t text_size(const Prompt *prompt, const Service *service) {
  size_t total = 0, length = 0;
  for (size_t i = 0; i < prompt->count; i++, total += length)
    minf_token_bytes(service->tokenizer, prompt->ids[i], &length);
  return total;
}

bool read_detokenize(Job *job, const Members *fields, Service *service) {
  Prompt prompt = {0};
  if (read_ids(&prompt.ids, &prompt.count, field_value(fields, "tokens"), service->vocabulary, "tokens",
               &job->problem) &&
      job_check_output(job, service, text_size(&prompt, service)) &&
      add_detokenized(&prompt.text, &prompt, "tokens", service, &job->problem)) {
    json_begin(&job->output, NULL, '{');
    json_put_bytes(&job->output, "prompt", prompt.text.bytes, prompt.text.length);
    json_end(&job->output, '}');
  }
  free(prompt.ids);
  buffer_free(&prompt.text);
  return !job->problem.status;
}
