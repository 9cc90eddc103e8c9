// What a reply holds beside its text: reasoning and tool calls.
#include <inttypes.h>

#include "tools/server/openai/openai.h"

News take_reasoning(Choice *choice) {
  size_t length = 0;
  const char *reasoning = minf_request_reasoning(choice->request, &length);
  const News news = {.text = reasoning + choice->reasoning_taken, .length = length - choice->reasoning_taken};
  choice->reasoning_taken = length;
  return news;
}

News take_arguments(Choice *choice) {
  const char *arguments = NULL;
  size_t length = 0;
  const char *name = minf_request_call(choice->request, choice->call, &arguments, &length);
  if (length == choice->arguments_taken && minf_request_call(choice->request, choice->call + 1, NULL, NULL)) {
    choice->arguments_taken = 0;
    name = minf_request_call(choice->request, ++choice->call, &arguments, &length);
  }
  const size_t taken = choice->arguments_taken;
  choice->arguments_taken = length;
  return (News){arguments + taken, length - taken, choice->call, taken ? NULL : name};
}

void emit_call_id(TextBuffer *json, const char *key, const Job *job, const Choice *choice, int call) {
  json_put_raw(json, key, "", 0);
  buffer_format(json, "\"call_%016" PRIx64 "%02tx%02x\"", job->id, choice - job->choices, call);
}

void emit_call(TextBuffer *json, const Job *job, const Choice *choice, News news) {
  json_begin(json, NULL, '{');
  if (job->streams) json_put_integer(json, "index", news.call);
  if (news.name) emit_call_id(json, "id", job, choice, news.call);
  if (news.name) json_put_string(json, "type", "function");
  json_begin(json, "function", '{');
  if (news.name) json_put_string(json, "name", news.name);
  json_put_bytes(json, "arguments", news.text, news.length);
  buffer_put(json, "}}");
}
