#include "tools/server/openai/messages.h"

#include <stdlib.h>
#include <string.h>

#include "tools/server/openai/openai.h"

enum { MAX_MESSAGES = 4096, MAX_ENTRIES = 4 * MAX_MESSAGES };

typedef struct Entry {
  const char *role;
  TextBuffer content, id, name;
} Entry;

static bool is_text_part(JsonSpan type) {
  static const char *const types[] = {"\"text\"", "\"input_text\"", "\"output_text\"", "\"reasoning_text\""};
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    if (value_is(type, types[i])) return true;
  }
  return false;
}

// Parts are joined by line ends.
static bool read_content(TextBuffer *text, JsonSpan content, const char *param, Problem *problem) {
  buffer_put(text, "");
  if (value_kind(content) != '[') return read_string(text, content, param, problem);
  JsonSpan item;
  for (size_t i = 0; next_item(&content, NULL, &item); i++) {
    Members part;
    if (!read_object(&part, item, param, problem)) return false;
    if (!is_text_part(field_value(&part, "type")))
      return BAD_INPUT(problem, param, "only parts of the type text are supported");
    if (i) buffer_put(text, "\n");
    if (!read_string(text, field_value(&part, "text"), "text", problem)) return false;
  }
  return is_whole(text, problem);
}

bool add_entry(Transcript *transcript, const char *role, JsonSpan content, const char *param,
               Problem *problem) {
  Error error;
  if (transcript->count == MAX_ENTRIES)
    return BAD_INPUT(problem, param, "a conversation may have at most %d messages and calls", MAX_ENTRIES);
  if (!grow_array((void *)&transcript->entries, &transcript->capacity, transcript->count + 1, sizeof(Entry),
                  &error))
    return REFUSE(problem, 500, NULL, "%s", error.message);
  Entry *entry = &transcript->entries[transcript->count++];
  *entry = (Entry){.role = role};
  return read_content(&entry->content, content, param, problem);
}

static Entry *last_entry(Transcript *transcript) { return &transcript->entries[transcript->count - 1]; }

bool add_paragraph(Transcript *transcript, const char *text, Problem *problem) {
  TextBuffer *content = &last_entry(transcript)->content;
  buffer_format(content, "%s%s", content->length ? "\n\n" : "", text);
  return is_whole(content, problem);
}

bool set_entry_id(Transcript *transcript, JsonSpan id, const char *param, Problem *problem) {
  return read_c_string(&last_entry(transcript)->id, id, param, problem);
}

// Some clients send the arguments as an object, and not as its text.
bool add_call_entry(Transcript *transcript, const Members *function, JsonSpan id, const char *id_param,
                    Problem *problem) {
  const JsonSpan arguments = field_value(function, "arguments");
  const bool is_object = value_kind(arguments) == '{';
  if (!add_entry(transcript, "call", is_object ? literal_span("\"\"") : arguments, "arguments", problem))
    return false;
  Entry *call = last_entry(transcript);
  if (is_object) buffer_add(&call->content, arguments.at, (size_t)(arguments.end - arguments.at));
  return is_whole(&call->content, problem) && set_entry_id(transcript, id, id_param, problem) &&
         read_c_string(&call->name, field_value(function, "name"), "name", problem);
}

static bool add_chat_calls(Transcript *transcript, JsonSpan list, Problem *problem) {
  const char *const param = "tool_calls";
  if (list.at && *list.at != '[') return BAD_INPUT(problem, param, "%s: expected a list", param);
  for (JsonSpan item; next_item(&list, NULL, &item);) {
    Members call, function;
    if (!read_object(&call, item, param, problem) ||
        !read_object(&function, field_value(&call, "function"), param, problem))
      return false;
    if (!function.count) return BAD_INPUT(problem, param, "%s: each call needs its field function", param);
    if (!add_call_entry(transcript, &function, field_value(&call, "id"), "id", problem)) return false;
  }
  return true;
}

static bool add_assistants_turn(Transcript *transcript, const Members *message, Problem *problem) {
  const char *const thought =
      field_value(message, "reasoning_content").at ? "reasoning_content" : "reasoning";
  const JsonSpan reasoning = field_value(message, thought), calls = field_value(message, "tool_calls");
  JsonSpan content = field_value(message, "content");
  if (!content.at && (calls.at || reasoning.at)) content = literal_span("\"\"");
  return (value_kind(reasoning) != '"' || add_entry(transcript, "reasoning", reasoning, thought, problem)) &&
         add_entry(transcript, "assistant", content, "content", problem) &&
         add_chat_calls(transcript, calls, problem);
}

bool add_chat_message(Transcript *transcript, const Members *message, Problem *problem) {
  const JsonSpan role = field_value(message, "role"), content = field_value(message, "content");
  const JsonSpan calls = field_value(message, "tool_calls"), name = field_value(message, "name");
  if (field_value(message, "function_call").at)
    return refuse_field("function_call", "; use tool_calls", problem);
  if (value_is(role, "\"assistant\"")) return add_assistants_turn(transcript, message, problem);
  if (calls.at && !value_is(calls, "[]"))
    return BAD_INPUT(problem, "tool_calls", "only the assistant's messages may have tool_calls");
  if (value_is(role, "\"user\"")) return add_entry(transcript, "user", content, "content", problem);
  if (value_is(role, "\"system\"") || value_is(role, "\"developer\""))
    return add_entry(transcript, "system", content, "content", problem);
  if (!value_is(role, "\"tool\""))
    return BAD_INPUT(problem, "role", "a role must be system, developer, user, assistant or tool");
  return add_entry(transcript, "tool", content, "content", problem) &&
         set_entry_id(transcript, field_value(message, "tool_call_id"), "tool_call_id", problem) &&
         (!name.at || read_c_string(&last_entry(transcript)->name, name, "name", problem));
}

bool add_items(Transcript *transcript, JsonSpan list, ItemReader *read, const char *param, Problem *problem) {
  const size_t count = value_kind(list) == '[' ? count_items(list) : 0;
  if (count == 0 || count > MAX_MESSAGES)
    return BAD_INPUT(problem, param, "%s must be a list of 1 to %d messages", param, MAX_MESSAGES);
  for (JsonSpan value; next_item(&list, NULL, &value);) {
    Members item;
    if (!read_object(&item, value, param, problem) || !read(transcript, &item, problem)) return false;
  }
  return true;
}

static bool render(Job *job, const Transcript *transcript, const char *param, const Service *service) {
  const size_t count = transcript->count;
  const char **roles = (const char **)request_items(4 * count, sizeof *roles, &job->problem);
  size_t *lengths = request_items(count, sizeof *lengths, &job->problem);
  if (roles && lengths) {
    const char **contents = roles + count, **ids = contents + count, **names = ids + count;
    for (size_t i = 0; i < count; i++) {
      const Entry *entry = &transcript->entries[i];
      roles[i] = entry->role;
      contents[i] = entry->content.bytes;
      lengths[i] = entry->content.length;
      ids[i] = entry->id.bytes;
      names[i] = entry->name.bytes;
    }
    succeeded(
        &job->problem, param,
        minf_chat_prompt_with_calls(service->tokenizer, job->options, roles, contents, lengths, ids, names,
                                    count, &job->prompts->ids, &job->prompts->count, NULL, NULL));
  }
  free(lengths);
  free((void *)roles);
  return !job->problem.status;
}

bool render_transcript(Job *job, Transcript *transcript, const char *param, Service *service) {
  const bool is_rendered =
      !job->problem.status && make_prompts(job, service, 1) && render(job, transcript, param, service);
  for (Entry *entry = transcript->entries; transcript->count--; entry++) {
    buffer_free(&entry->content);
    buffer_free(&entry->id);
    buffer_free(&entry->name);
  }
  free(transcript->entries);
  if (!is_rendered) return false;
  truncate_prompt(job, job->prompts, service);
  return check_length(job, job->prompts, param, service);
}
