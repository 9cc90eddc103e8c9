// Reads the bodies of the four routes that take one, as far as their texts and tokens.
#include <stdlib.h>

#include "tools/server/openai/openai.h"

enum { DEFAULT_MAX_TOKENS = 16, MAX_PROMPTS = 2048, MAX_MESSAGES = 4096 };

static bool make_prompts(Job *job, Service *service, size_t count) {
  const int64_t choices = (int64_t)count * job->n;
  if (count > MAX_PROMPTS) return BAD_INPUT(&job->problem, "prompt", "give at most %d prompts", MAX_PROMPTS);
  if (choices > service->capacity) {
    return BAD_INPUT(&job->problem, "n",
                     "prompts times n is %lld, but this server's queue holds %lld; split the request",
                     (long long)choices, (long long)service->capacity);
  }
  if (!job_reserve(job, service, choices - job->places)) return false;
  job->prompts = request_items(count, sizeof(Prompt), &job->problem);
  if (job->prompts) job->prompt_count = count;
  return job->prompts != NULL;
}

static bool check_length(Job *job, const Prompt *prompt, const char *param, const Service *service) {
  const size_t count = prompt->count ? prompt->count : 1;  // an empty one starts from the BOS token
  const size_t asked = job->max_tokens > 0 ? (size_t)job->max_tokens : 0;
  if (count + asked <= (size_t)service->context) return true;
  problem_set(&job->problem, 400, param, "context_length_exceeded",
              "the maximum context length is %d tokens, but the prompt has %zu and max_tokens adds %zu; "
              "shorten either",
              service->context, count, asked);
  return false;
}

static bool read_text_prompt(Job *job, Prompt *prompt, JsonSpan value, const Service *service) {
  if (!read_string(&prompt->text, value, "prompt", &job->problem)) return false;
  const minf_status status =
      minf_tokenize(service->tokenizer, job->options, prompt->text.bytes, prompt->text.length, &prompt->ids,
                    job->has_logprobs ? &prompt->spans : NULL, &prompt->count);
  return succeeded(&job->problem, "prompt", status) && check_length(job, prompt, "prompt", service);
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

static bool read_id_prompt(Job *job, Prompt *prompt, JsonSpan value, const Service *service) {
  prompt->came_as_ids = true;
  return read_ids(&prompt->ids, &prompt->count, value, service->vocabulary, "prompt", &job->problem) &&
         (prompt->count || BAD_INPUT(&job->problem, "prompt", "prompt holds an empty list")) &&
         check_length(job, prompt, "prompt", service) &&
         (!job->echoes || add_detokenized(&prompt->text, prompt, "prompt", service, &job->problem));
}

static bool read_prompts(Job *job, JsonSpan value, Service *service) {
  if (value_kind(value) != '"' && value_kind(value) != '[')
    return BAD_INPUT(&job->problem, "prompt",
                     "prompt must be a string, a list of token ids, or a list of either");
  JsonSpan rest = value, item = {0};
  if (*value.at == '[') next_item(&rest, NULL, &item);
  const bool is_list = value_kind(item) == '"' || value_kind(item) == '[';
  if (!make_prompts(job, service, is_list ? count_items(value) : 1)) return false;
  if (!is_list) item = value;
  for (size_t i = 0; i < job->prompt_count; i++) {
    if (i) next_item(&rest, NULL, &item);
    if (!(value_kind(item) == '[' ? read_id_prompt : read_text_prompt)(job, &job->prompts[i], item, service))
      return false;
  }
  return true;
}

bool read_completion(Job *job, const Members *fields, Service *service) {
  Problem *problem = &job->problem;
  const JsonSpan suffix = field_value(fields, "suffix"), logprobs = field_value(fields, "logprobs");
  if (suffix.at && !value_is(suffix, "\"\"")) return BAD_INPUT(problem, "suffix", "suffix is not supported");
  job->max_tokens = -DEFAULT_MAX_TOKENS;
  if (!read_parameters(job, fields, service)) return false;
  int best_of = job->n;
  return read_integer(&best_of, fields, "best_of", 1, INT32_MAX, problem) &&
         (best_of <= job->n || BAD_INPUT(problem, "best_of", "best_of above n is not supported")) &&
         read_flag(&job->echoes, fields, "echo", problem) &&
         (!logprobs.at || value_is(logprobs, "false") || ask_for_logprobs(job, fields, "logprobs")) &&
         read_prompts(job, field_value(fields, "prompt"), service);
}

// Parts are joined by line ends.
static bool read_content(TextBuffer *text, JsonSpan content, Problem *problem) {
  buffer_put(text, "");
  if (value_kind(content) != '[') return read_string(text, content, "content", problem);
  JsonSpan item;
  for (size_t i = 0; next_item(&content, NULL, &item); i++) {
    Members part;
    if (!read_object(&part, item, "content", problem)) return false;
    if (!value_is(field_value(&part, "type"), "\"text\""))
      return BAD_INPUT(problem, "content", "only parts of the type text are supported");
    if (i) buffer_put(text, "\n");
    if (!read_string(text, field_value(&part, "text"), "text", problem)) return false;
  }
  return is_whole(text, problem);
}

static bool read_message(const char **role, TextBuffer *text, JsonSpan value, Problem *problem) {
  static const char *const roles[][2] = {{"\"system\"", "system"},
                                         {"\"developer\"", "system"},
                                         {"\"user\"", "user"},
                                         {"\"assistant\"", "assistant"}};
  Members message;
  if (!read_object(&message, value, "messages", problem)) return false;
  for (size_t i = 0; i < COUNT_OF(roles); i++) {
    if (value_is(field_value(&message, "role"), roles[i][0])) *role = roles[i][1];
  }
  if (!*role) return BAD_INPUT(problem, "role", "a role must be system, developer, user or assistant");
  const JsonSpan calls = field_value(&message, "tool_calls");
  if ((calls.at && !value_is(calls, "[]")) || field_value(&message, "function_call").at)
    return BAD_INPUT(problem, "messages", "tool calls are not supported");
  return read_content(text, field_value(&message, "content"), problem);
}

static bool read_messages(Job *job, JsonSpan list, const Service *service) {
  const size_t count = value_kind(list) == '[' ? count_items(list) : 0;
  if (count == 0 || count > MAX_MESSAGES)
    return BAD_INPUT(&job->problem, "messages", "messages must be a list of 1 to %d messages", MAX_MESSAGES);
  Problem *problem = &job->problem;
  const char **roles = (const char **)request_items(2 * count, sizeof *roles, problem);  // then the contents
  TextBuffer *texts = request_items(count, sizeof *texts, problem);
  size_t *lengths = request_items(count, sizeof *lengths, problem), read = 0;
  for (JsonSpan item; roles && texts && lengths && next_item(&list, NULL, &item) &&
                      read_message(&roles[read], &texts[read], item, problem);
       read++) {
    roles[count + read] = texts[read].bytes;
    lengths[read] = texts[read].length;
  }
  if (read == count) {
    succeeded(problem, "messages",
              minf_chat_prompt(service->tokenizer, job->options, roles, roles + count, lengths, count,
                               &job->prompts->ids, &job->prompts->count, NULL, NULL));
  }
  for (size_t i = 0; texts && i < count; i++) buffer_free(&texts[i]);
  free(texts);
  free(lengths);
  free((void *)roles);
  return !job->problem.status && check_length(job, job->prompts, "messages", service);
}

static bool read_thinking(Job *job, const Members *fields) {
  const char *const param = "chat_template_kwargs";
  Members variables;
  bool thinks = false;
  if (!read_object(&variables, field_value(fields, param), param, &job->problem) ||
      !read_flag(&thinks, &variables, "enable_thinking", &job->problem)) {
    return false;
  }
  const bool is_set = field_value(&variables, "enable_thinking").at != NULL;
  if (is_set && !job_set(job, "thinking", thinks ? "on" : "off", param)) return false;
  return variables.count == is_set || BAD_INPUT(&job->problem, param, "%s takes only enable_thinking", param);
}

bool read_chat(Job *job, const Members *fields, Service *service) {
  Problem *problem = &job->problem;
  bool logprobs = false;
  job->is_chat = true;
  job->max_tokens = -service->context;
  if (!read_parameters(job, fields, service) || !read_flag(&logprobs, fields, "logprobs", problem))
    return false;
  const JsonSpan top = field_value(fields, "top_logprobs");
  if (!logprobs && top.at && !value_is(top, "0"))
    return BAD_INPUT(problem, "top_logprobs", "top_logprobs needs logprobs to be true");
  return (!logprobs || ask_for_logprobs(job, fields, "top_logprobs")) &&
         read_integer(&job->max_tokens, fields, "max_completion_tokens", 0, INT32_MAX, problem) &&
         read_thinking(job, fields) && make_prompts(job, service, 1) &&
         read_messages(job, field_value(fields, "messages"), service);
}

bool read_tokenize(Job *job, const Members *fields, Service *service) {
  TextBuffer text = {0};
  bool adds_special = true;
  int32_t *ids = NULL;
  size_t count = 0;
  if (read_flag(&adds_special, fields, "add_special_tokens", &job->problem) &&
      (adds_special || job_set(job, "add-bos", "off", NULL)) &&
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
