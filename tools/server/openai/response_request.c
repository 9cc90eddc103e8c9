// Reads a body of the Responses API as the chat that it stands for. Nothing is stored between requests.
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "tools/common/scanner.h"
#include "tools/server/openai/messages.h"
#include "tools/server/openai/openai.h"

static bool add_input_item(Transcript *transcript, const Members *item, Problem *problem) {
  const JsonSpan type = field_value(item, "type"), id = field_value(item, "call_id");
  if (!type.at || value_is(type, "\"message\"")) return add_chat_message(transcript, item, problem);
  if (value_is(type, "\"function_call\"")) return add_call_entry(transcript, item, id, "call_id", problem);
  if (value_is(type, "\"function_call_output\"")) {
    return add_entry(transcript, "tool", field_value(item, "output"), "output", problem) &&
           set_entry_id(transcript, id, "call_id", problem);
  }
  if (!value_is(type, "\"reasoning\"")) {
    return BAD_INPUT(problem, "input",
                     "an item's type must be message, function_call, function_call_output or reasoning");
  }
  const JsonSpan content = field_value(item, "content");  // a summary alone is of no use to a model
  return !content.at || value_is(content, "[]") ||
         add_entry(transcript, "reasoning", content, "content", problem);
}

// The Agents SDK asks for a low one unless it is told a model's name.
static bool add_instructions(Transcript *transcript, JsonSpan instructions, JsonSpan verbosity,
                             Problem *problem) {
  const char *wish = NULL;
  if (value_is(verbosity, "\"low\"")) wish = "Keep your answers brief.";
  if (value_is(verbosity, "\"high\"")) wish = "Answer in detail.";
  if (!wish && verbosity.at && !value_is(verbosity, "\"medium\""))
    return BAD_INPUT(problem, "text.verbosity", "text.verbosity must be low, medium or high");
  if (!instructions.at) instructions = literal_span("\"\"");
  if (!wish && value_is(instructions, "\"\"")) return true;
  return add_entry(transcript, "system", instructions, "instructions", problem) &&
         (!wish || add_paragraph(transcript, wish, problem));
}

static bool add_input(Transcript *transcript, JsonSpan input, Problem *problem) {
  return value_kind(input) == '"' ? add_entry(transcript, "user", input, "input", problem)
                                  : add_items(transcript, input, add_input_item, "input", problem);
}

// A template knows only whether to think.
static bool read_effort(Job *job, JsonSpan value) {
  static const char *const efforts[][2] = {{"\"none\"", "off"},  {"\"minimal\"", "off"}, {"\"low\"", "on"},
                                           {"\"medium\"", "on"}, {"\"high\"", "on"},     {"\"xhigh\"", "on"}};
  Members reasoning;
  if (!read_object(&reasoning, value, "reasoning", &job->problem)) return false;
  const JsonSpan effort = field_value(&reasoning, "effort");
  for (size_t i = 0; i < COUNT_OF(efforts); i++) {
    if (value_is(effort, efforts[i][0])) return job_set(job, "thinking", efforts[i][1], NULL);
  }
  return !effort.at || BAD_INPUT(&job->problem, "reasoning",
                                 "reasoning.effort must be none, minimal, low, medium, high or xhigh");
}

// Encrypted reasoning, which some clients always ask for, adds nothing to reasoning in plain text.
static bool check_inclusions(JsonSpan list, Problem *problem) {
  for (JsonSpan item; value_kind(list) == '[' && next_item(&list, NULL, &item);) {
    if (value_is(item, "\"message.output_text.logprobs\""))
      return refuse_field("include", " for log-probabilities; use /v1/chat/completions", problem);
  }
  return true;
}

// A response repeats its request's settings.
static bool write_head(Job *job, const Members *fields, const Service *service) {
  static const char *const repeated[][2] = {{"instructions", "null"},
                                            {"max_output_tokens", "null"},
                                            {"metadata", "{}"},
                                            {"parallel_tool_calls", "true"},
                                            {"temperature", "null"},
                                            {"text", "{\"format\": {\"type\": \"text\"}}"},
                                            {"tool_choice", "\"auto\""},
                                            {"tools", "[]"},
                                            {"top_p", "null"}};
  TextBuffer *json = &job->head;
  buffer_format(json, "{\"id\": \"resp_%016" PRIx64 "\", \"object\": \"response\"", job->id);
  json_put_integer(json, "created_at", time(NULL));
  json_put_string(json, "model", service->name);
  buffer_put(json, ", \"error\": null, \"previous_response_id\": null, \"store\": false");
  for (size_t i = 0; i < COUNT_OF(repeated); i++) {
    JsonSpan value = field_value(fields, repeated[i][0]);
    if (!value.at) value = literal_span(repeated[i][1]);
    json_put_copy(json, repeated[i][0], value.at, (size_t)(value.end - value.at));
  }
  if (!is_whole(json, &job->problem)) return false;
  for (char *at = strchr(json->bytes, '\r'); at; at = strchr(at, '\r'))
    *at = ' ';  // it would end an event's line
  return true;
}

bool read_response(Job *job, const Members *fields, Service *service) {
  Problem *problem = &job->problem;
  job->is_chat = job->is_response = true;
  job->max_tokens = service->context;
  Members text;
  if (!check_response_fields(fields, problem) || !check_inclusions(field_value(fields, "include"), problem) ||
      !read_parameters(job, fields, service) ||
      !read_object(&text, field_value(fields, "text"), "text", problem) ||
      !read_text_format(job, field_value(&text, "format")) ||
      !read_effort(job, field_value(fields, "reasoning")) || !read_thinking(job, fields) ||
      !job_set(job, "split-reasoning", "on", NULL) || !read_tools(job, fields, service))
    return false;
  Transcript transcript = {0};
  if (add_instructions(&transcript, field_value(fields, "instructions"), field_value(&text, "verbosity"),
                       problem))
    add_input(&transcript, field_value(fields, "input"), problem);
  return render_transcript(job, &transcript, "input", service) && write_head(job, fields, service);
}
