// Reads tools, tool_choice and parallel_tool_calls, in the form of either API.
#include <string.h>

#include "tools/server/openai/openai.h"

static const char CHOICE[] = "tool_choice";

// A chat nests under `type`'s own name what the Responses API has beside it.
static bool read_typed(Members *fields, JsonSpan value, const char *type, Problem *problem) {
  if (!read_object(fields, value, CHOICE, problem)) return false;
  const JsonSpan nested = field_value(fields, type);
  return !nested.at || read_object(fields, nested, CHOICE, problem);
}

static bool allow_tool(Job *job, JsonSpan value) {
  Members function;
  TextBuffer name = {0};
  const bool is_set = read_typed(&function, value, "function", &job->problem) &&
                      read_c_string(&name, field_value(&function, "name"), CHOICE, &job->problem) &&
                      job_set(job, "allow-tool", name.bytes, CHOICE);
  buffer_free(&name);
  return is_set;
}

static bool set_mode(Job *job, JsonSpan mode) {
  if (!mode.at || value_is(mode, "\"auto\"")) return true;
  if (value_is(mode, "\"none\"")) return job_set(job, "tool-choice", "none", CHOICE);
  if (value_is(mode, "\"required\"")) return job_set(job, "tool-choice", "required", CHOICE);
  return BAD_INPUT(&job->problem, CHOICE,
                   "tool_choice must be auto, none, required, a function or allowed_tools");
}

static bool read_allowed_tools(Job *job, JsonSpan value) {
  Members allowed;
  if (!read_typed(&allowed, value, "allowed_tools", &job->problem)) return false;
  JsonSpan list = field_value(&allowed, "tools");
  if (value_kind(list) != '[' || count_items(list) == 0)
    return BAD_INPUT(&job->problem, CHOICE, "tool_choice: allowed_tools needs a list of one or more tools");
  for (JsonSpan item; next_item(&list, NULL, &item);) {
    if (!allow_tool(job, item)) return false;
  }
  return set_mode(job, field_value(&allowed, "mode"));
}

// A function that is named is called just once.
static bool read_choice(Job *job, JsonSpan value) {
  Members choice;
  if (value_kind(value) != '{') return set_mode(job, value);
  if (!read_object(&choice, value, CHOICE, &job->problem)) return false;
  const JsonSpan type = field_value(&choice, "type");
  if (value_is(type, "\"allowed_tools\"")) return read_allowed_tools(job, value);
  if (type.at && !value_is(type, "\"function\"")) return set_mode(job, value);
  return allow_tool(job, value) && job_set(job, "tool-choice", "required", CHOICE) &&
         job_set(job, "parallel-calls", "off", CHOICE);
}

static bool set_list(Job *job, JsonSpan list) {
  if (!list.at || value_is(list, "[]")) return true;
  TextBuffer text = {0};
  buffer_add(&text, list.at, (size_t)(list.end - list.at));
  const bool is_set = is_whole(&text, &job->problem) && job_set(job, "tools", text.bytes, "tools");
  buffer_free(&text);
  return is_set;
}

// The library's messages start with the option at fault.
static bool compile_tools(Job *job, const Service *service) {
  const minf_status status = minf_options_compile_tools(job->options, service->tokenizer);
  const char *message = minf_error_message(), *cause = strstr(message, ": ");
  if (status == MINF_ERROR_USAGE && cause &&
      (!strncmp(message, "tool-choice", 11) || !strncmp(message, "allow-tool", 10)))
    return BAD_INPUT(&job->problem, CHOICE, "%s%s", CHOICE, cause);
  return succeeded(&job->problem, "tools", status);
}

bool read_tools(Job *job, const Members *fields, const Service *service) {
  bool is_parallel = true;
  return set_list(job, field_value(fields, "tools")) && read_choice(job, field_value(fields, CHOICE)) &&
         read_flag(&is_parallel, fields, "parallel_tool_calls", &job->problem) &&
         (is_parallel || job_set(job, "parallel-calls", "off", NULL)) && compile_tools(job, service);
}
