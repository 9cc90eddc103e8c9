#include "tools/server/problem.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void problem_set(Problem *problem, int status, const char *param, const char *code, const char *format, ...) {
  if (problem->status) return;
  *problem = (Problem){.status = status, .param = param, .code = code};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(problem->message, sizeof problem->message, format, arguments);
  va_end(arguments);
}

bool succeeded(Problem *problem, const char *param, minf_status status) {
  if (status == MINF_OK) return true;
  if (status == MINF_ERROR_MEMORY || status == MINF_ERROR_DEVICE || status == MINF_ERROR_NUMERIC)
    return REFUSE(problem, 500, NULL, "%s", minf_error_message());
  const char *message = minf_error_message(), *option = problem->format_option;
  const size_t length = strcspn(message, ": ");
  if (option && length == strlen(option) && memcmp(message, option, length) == 0)
    return BAD_INPUT(problem, problem->format_param, "%s%s", problem->format_param, message + length);
  return BAD_INPUT(problem, param, "%s", message);
}

void *request_items(size_t count, size_t item_bytes, Problem *problem) {
  Error error;
  void *items = allocate(count, item_bytes, &error);
  if (!items) problem_set(problem, 500, NULL, NULL, "%s", error.message);
  return items;
}

bool is_whole(const TextBuffer *buffer, Problem *problem) {
  Error error;
  return buffer_check(buffer, &error) || REFUSE(problem, 500, NULL, "%s", error.message);
}

void emit_optional(TextBuffer *json, const char *key, const char *string) {
  if (string) {
    json_put_string(json, key, string);
  } else {
    json_put_raw(json, key, "null", 4);
  }
}

static const char *type_of(int status) {
  if (status >= 500) return "server_error";
  return status == 429 ? "rate_limit_error" : "invalid_request_error";
}

void add_problem(TextBuffer *json, const Problem *problem) {
  buffer_put(json, "{\"error\": {");
  json_put_string(json, "message", problem->message);
  json_put_string(json, "type", type_of(problem->status));
  emit_optional(json, "param", problem->param);
  emit_optional(json, "code", problem->code);
  buffer_put(json, "}}");
}
