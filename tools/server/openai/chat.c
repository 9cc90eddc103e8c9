// Reads a chat's body, as far as the tokens of its rendered messages.
#include <stdlib.h>

#include "tools/server/openai/openai.h"

enum { MAX_MESSAGES = 4096 };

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
  return !job->problem.status;
}

static bool set_thinking(Job *job, const Members *fields) {
  bool thinks = false;
  return !field_value(fields, "enable_thinking").at ||
         (read_flag(&thinks, fields, "enable_thinking", &job->problem) &&
          job_set(job, "thinking", thinks ? "on" : "off", NULL));
}

// As in vLLM, the template's own variable outranks reasoning_effort, which can only be "none" here.
static bool read_thinking(Job *job, const Members *fields) {
  const char *const param = "chat_template_kwargs";
  Members variables;
  if ((field_value(fields, "reasoning_effort").at && !job_set(job, "thinking", "off", NULL)) ||
      !set_thinking(job, fields) ||
      !read_object(&variables, field_value(fields, param), param, &job->problem) ||
      !set_thinking(job, &variables))
    return false;
  return variables.count == (field_value(&variables, "enable_thinking").at != NULL) ||
         BAD_INPUT(&job->problem, param, "%s takes only enable_thinking", param);
}

static bool read_chat_end(Job *job, const Members *fields) {
  Problem *problem = &job->problem;
  bool continues = false, echoes = false;
  if (!read_flag(&continues, fields, "continue_final_message", problem)) return false;
  bool replies = !continues;
  if (!read_flag(&replies, fields, "add_generation_prompt", problem) ||
      !read_flag(&echoes, fields, "echo", problem))
    return false;
  if (replies && continues)
    return BAD_INPUT(problem, "continue_final_message",
                     "continue_final_message needs add_generation_prompt to be false");
  if (replies) return true;  // and there is no message of the same role to echo
  return (!echoes || refuse_field("echo", " in a chat; leave it out", problem)) &&
         job_set(job, "chat-end", continues ? "continue" : "closed", NULL);
}

// It would put a BOS token before the one that the template writes.
static bool check_no_special_tokens(Job *job, const Members *fields, const Service *service) {
  const char *const param = "add_special_tokens";
  bool adds = false;
  int32_t *ids = NULL;
  size_t count = 0;
  if (read_flag(&adds, fields, param, &job->problem) && adds)
    succeeded(&job->problem, param,
              minf_tokenize(service->tokenizer, job->options, "", 0, &ids, NULL, &count));
  minf_free(ids);
  if (count) refuse_field(param, " in a chat, whose template writes them; leave it out", &job->problem);
  return !job->problem.status;
}

bool read_chat(Job *job, const Members *fields, Service *service) {
  Problem *problem = &job->problem;
  bool logprobs = false;
  job->is_chat = true;
  job->max_tokens = service->context;
  if (!read_parameters(job, fields, service) || !read_flag(&logprobs, fields, "logprobs", problem))
    return false;
  const JsonSpan top = field_value(fields, "top_logprobs");
  if (!logprobs && top.at && !value_is(top, "0"))
    return BAD_INPUT(problem, "top_logprobs", "top_logprobs needs logprobs to be true");
  if ((logprobs && !ask_for_logprobs(job, fields, "top_logprobs")) || !read_thinking(job, fields) ||
      !read_chat_end(job, fields) || !check_no_special_tokens(job, fields, service) ||
      !make_prompts(job, service, 1) || !read_messages(job, field_value(fields, "messages"), service))
    return false;
  truncate_prompt(job, job->prompts, service);
  return check_length(job, job->prompts, "messages", service);
}
