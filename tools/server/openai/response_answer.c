// An answer of the Responses API. Its output is a list of items: the reasoning, the message, and each call. A
// stream tells of each item as it opens, grows and closes, and ends with the whole response.
#include <inttypes.h>
#include <string.h>

#include "tools/server/openai/openai.h"

// Items are numbered by their place in a reply that has them all.
enum { NO_ITEM, REASONING_ITEM, MESSAGE_ITEM, FIRST_CALL };

static const struct {
  const char *type, *id_prefix, *events, *field;
} forms[] = {
    [REASONING_ITEM] = {"reasoning", "rs", "reasoning_text", "text"},
    [MESSAGE_ITEM] = {"message", "msg", "output_text", "text"},
    [FIRST_CALL] = {"function_call", "fc", "function_call_arguments", "arguments"},
};

static int kind_of(const Choice *choice) { return min_int(choice->item, FIRST_CALL); }

static void put_item_id(TextBuffer *json, const char *key, const Job *job, const Choice *choice) {
  json_put_raw(json, key, "", 0);
  buffer_format(json, "\"%s_%016" PRIx64 "%02x\"", forms[kind_of(choice)].id_prefix, job->id, choice->item);
}

// The part that holds the text of a message or of reasoning.
static void put_part(TextBuffer *json, const char *key, const Choice *choice) {
  json_begin(json, key, '{');
  json_put_string(json, "type", forms[choice->item].events);
  json_put_bytes(json, "text", choice->item_text.bytes, choice->item_text.length);
  buffer_put(json, choice->item == MESSAGE_ITEM ? ", \"annotations\": [], \"logprobs\": []}" : "}");
}

static const char *tool_name(const Choice *choice) {
  return minf_request_call(choice->request, choice->item - FIRST_CALL, NULL, NULL);
}

static void put_item(TextBuffer *json, const char *key, const Job *job, const Choice *choice,
                     const char *status) {
  json_begin(json, key, '{');
  put_item_id(json, "id", job, choice);
  json_put_string(json, "type", forms[kind_of(choice)].type);
  json_put_string(json, "status", status);
  if (choice->item >= FIRST_CALL) {
    emit_call_id(json, "call_id", job, choice, choice->item - FIRST_CALL);
    json_put_string(json, "name", tool_name(choice));
    json_put_bytes(json, "arguments", choice->item_text.bytes, choice->item_text.length);
  } else {
    buffer_put(json, choice->item == MESSAGE_ITEM ? ", \"role\": \"assistant\"" : ", \"summary\": []");
    json_begin(json, "content", '[');
    if (strcmp(status, "in_progress") != 0) put_part(json, NULL, choice);
    json_end(json, ']');
  }
  json_end(json, '}');
}

// Its type is "response.", the subject, and the ending.
static TextBuffer *open_event(Job *job, const char *subject, const char *ending) {
  buffer_format(&job->output, "event: response.%s%s\ndata: {\"type\": \"response.%s%s\"", subject, ending,
                subject, ending);
  json_put_integer(&job->output, "sequence_number", job->event_count++);
  return &job->output;
}

static void close_event(Job *job) { buffer_put(&job->output, "}\n\n"); }

static void send_item(Job *job, const Choice *choice, const char *ending, const char *status) {
  json_put_integer(open_event(job, "output_item", ending), "output_index", choice->closed_items);
  put_item(&job->output, "item", job, choice, status);
  close_event(job);
}

static TextBuffer *open_event_within_item(Job *job, const Choice *choice, const char *subject,
                                          const char *ending) {
  TextBuffer *json = open_event(job, subject, ending);
  put_item_id(json, "item_id", job, choice);
  json_put_integer(json, "output_index", choice->closed_items);
  if (choice->item < FIRST_CALL) json_put_integer(json, "content_index", 0);
  return json;
}

static void send_part(Job *job, const Choice *choice, const char *ending) {
  if (choice->item >= FIRST_CALL) return;
  put_part(open_event_within_item(job, choice, "content_part", ending), "part", choice);
  close_event(job);
}

static void send_text(Job *job, const Choice *choice, bool is_whole_text, const char *text, size_t length) {
  const int kind = kind_of(choice);
  TextBuffer *json =
      open_event_within_item(job, choice, forms[kind].events, is_whole_text ? ".done" : ".delta");
  json_put_bytes(json, is_whole_text ? forms[kind].field : "delta", text, length);
  if (kind == MESSAGE_ITEM) buffer_put(json, ", \"logprobs\": []");
  if (kind == FIRST_CALL && is_whole_text) json_put_string(json, "name", tool_name(choice));
  close_event(job);
}

static void close_item(Job *job, Choice *choice, const char *status) {
  if (choice->item == NO_ITEM) return;
  if (job->streams) {
    send_text(job, choice, true, choice->item_text.bytes, choice->item_text.length);
    send_part(job, choice, ".done");
    send_item(job, choice, ".done", status);
  }
  put_item(&choice->json, NULL, job, choice, status);
  choice->closed_items++;
}

static void open_item(Job *job, Choice *choice, int item) {
  close_item(job, choice, "completed");
  choice->item = item;
  buffer_cut(&choice->item_text, 0);
  if (!job->streams) return;
  send_item(job, choice, ".added", "in_progress");
  send_part(job, choice, ".added");
}

static void add_to_item(Job *job, Choice *choice, int item, const char *text, size_t length) {
  if (!length) return;
  if (choice->item != item) open_item(job, choice, item);
  buffer_add(&choice->item_text, text, length);
  if (job->streams) send_text(job, choice, false, text, length);
}

static void put_usage(TextBuffer *json, const Job *job, const Choice *choice) {
  json_begin(json, "usage", '{');
  json_put_integer(json, "input_tokens", (int64_t)job->prompt_tokens);
  json_begin(json, "input_tokens_details", '{');
  json_put_integer(json, "cached_tokens", (int64_t)job->reused_tokens);
  json_put_integer(json, "cache_write_tokens", 0);
  json_end(json, '}');
  json_put_integer(json, "output_tokens", (int64_t)job->new_tokens);
  json_begin(json, "output_tokens_details", '{');
  json_put_integer(json, "reasoning_tokens", minf_request_get(choice->request, "reasoning_tokens"));
  if (job->drafted_tokens) emit_drafts(json, job);
  json_end(json, '}');
  json_put_integer(json, "total_tokens", (int64_t)(job->prompt_tokens + job->new_tokens));
  json_end(json, '}');
}

static void send_response(Job *job, const Choice *choice, const char *event, const char *status) {
  TextBuffer *json = job->streams ? open_event(job, event, "") : &job->output;
  json_put_raw(json, job->streams ? "response" : NULL, job->head.bytes, job->head.length);
  json_put_string(json, "status", status);
  buffer_format(json, ", \"incomplete_details\": %s, \"output\": [",
                strcmp(status, "incomplete") == 0 ? "{\"reason\": \"max_output_tokens\"}" : "null");
  buffer_add(json, choice->json.bytes, choice->json.length);
  json_end(json, ']');
  if (strcmp(status, "in_progress") != 0) put_usage(json, job, choice);
  json_end(json, '}');
  if (job->streams) close_event(job);
}

// A call that was cut short is never closed, and so is not in the output.
static void end_response(Job *job, Choice *choice, const char *finish) {
  const char *status = strcmp(finish, "length") == 0 ? "incomplete" : "completed";
  if (choice->item == NO_ITEM) open_item(job, choice, MESSAGE_ITEM);
  if (choice->item - FIRST_CALL < minf_request_get(choice->request, "calls"))
    close_item(job, choice, choice->item < FIRST_CALL ? status : "completed");
  send_response(job, choice, status, status);
}

void answer_response(Job *job, Choice *choice, const char *text, size_t length) {
  if (job->streams && !choice->begun) {
    send_response(job, choice, "created", "in_progress");
    send_response(job, choice, "in_progress", "in_progress");
  }
  News news = take_reasoning(choice);
  add_to_item(job, choice, REASONING_ITEM, news.text, news.length);
  add_to_item(job, choice, MESSAGE_ITEM, text, length);
  while ((news = take_arguments(choice)).length)
    add_to_item(job, choice, FIRST_CALL + news.call, news.text, news.length);
  const char *finish = minf_request_finish_reason(choice->request);
  if (finish) end_response(job, choice, finish);
  is_whole(&choice->item_text, &job->problem);
}
