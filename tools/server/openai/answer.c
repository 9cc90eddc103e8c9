// Completions and chat completions as JSON.
#include <inttypes.h>
#include <time.h>

#include "tools/server/openai/openai.h"

bool answer_begin(Job *job, const Service *service) {
  const char *chat_object = job->streams ? "chat.completion.chunk" : "chat.completion";
  buffer_format(&job->head, "%s{\"id\": \"%scmpl-%016" PRIx64 "\"", job->streams ? "data: " : "",
                job->is_chat ? "chat" : "", job->id);
  json_put_string(&job->head, "object", job->is_chat ? chat_object : "text_completion");
  json_put_integer(&job->head, "created", time(NULL));
  json_put_string(&job->head, "model", service->name);
  json_begin(&job->head, "choices", '[');
  return is_whole(&job->head, &job->problem);
}

static TextBuffer *open_choice(Job *job, Choice *choice) {
  TextBuffer *json = job->streams ? &job->output : &choice->json;
  if (job->streams) buffer_add(json, job->head.bytes, job->head.length);
  json_begin(json, NULL, '{');
  json_put_integer(json, "index", choice - job->choices);
  return json;
}

static void close_choice(const Job *job, TextBuffer *json, bool has_logprobs, const char *finish) {
  if (!has_logprobs) emit_optional(json, "logprobs", NULL);
  emit_optional(json, "finish_reason", finish);
  json_end(json, '}');
  if (job->streams) buffer_put(json, job->reports_usage ? "], \"usage\": null}\n\n" : "]}\n\n");
}

static void add_completion(Job *job, Choice *choice, const char *text, size_t length,
                           const Service *service) {
  TextBuffer *json = open_choice(job, choice);
  if (job->echoes && !choice->begun) {
    TextBuffer both = {0};
    buffer_add(&both, choice->prompt->text.bytes, choice->prompt->text.length);
    buffer_add(&both, text, length);
    json_put_bytes(json, "text", both.bytes, both.length);
    json->failed |= both.failed;
    buffer_free(&both);
  } else {
    json_put_bytes(json, "text", text, length);
  }
  if (job->has_logprobs) emit_completion_logprobs(json, choice, job->echoes, service->tokenizer);
  close_choice(job, json, job->has_logprobs, minf_request_finish_reason(choice->request));
}

static void add_message(Job *job, Choice *choice, const char *text, size_t length, const Service *service) {
  TextBuffer *json = open_choice(job, choice);
  buffer_put(json,
             job->streams ? ", \"delta\": {" : ", \"message\": {\"role\": \"assistant\", \"refusal\": null");
  json_put_bytes(json, "content", text, length);
  json_end(json, '}');
  if (job->has_logprobs) emit_chat_logprobs(json, choice, service->tokenizer);
  close_choice(job, json, job->has_logprobs,
               job->streams ? NULL : minf_request_finish_reason(choice->request));
}

static void add_delta(Job *job, Choice *choice, const char *delta, const char *finish) {
  TextBuffer *json = open_choice(job, choice);
  buffer_put(json, ", \"delta\": ");
  buffer_put(json, delta);
  close_choice(job, json, false, finish);
}

// As from OpenAI, a chat stream gives the role and the finish reason in events of their own.
void answer_choice(Job *job, Choice *choice, const char *text, size_t length, const Service *service) {
  const char *finish = minf_request_finish_reason(choice->request);
  size_t count = 0;
  minf_request_tokens(choice->request, NULL, &count);
  const bool has_news = length || (job->has_logprobs && count > choice->written);
  if (!has_news && !finish) return;
  if (!job->is_chat) {
    add_completion(job, choice, text, length, service);
  } else if (!job->streams) {
    add_message(job, choice, text, length, service);
  } else {
    if (!choice->begun) add_delta(job, choice, "{\"role\": \"assistant\", \"content\": \"\"}", NULL);
    if (has_news) add_message(job, choice, text, length, service);
    if (finish) add_delta(job, choice, "{}", finish);
  }
  choice->begun = true;
  choice->written = count;
  job->held_bytes += choice->json.length;
  is_whole(&choice->json, &job->problem);
}

void answer_end(Job *job) {
  TextBuffer *json = &job->output;
  if (!job->streams || job->reports_usage) {
    buffer_add(json, job->head.bytes, job->head.length);
    for (size_t i = 0; !job->streams && i < job->prompt_count * job->n; i++)
      json_put_raw(json, NULL, job->choices[i].json.bytes, job->choices[i].json.length);
    json_end(json, ']');
    json_begin(json, "usage", '{');
    json_put_integer(json, "prompt_tokens", (int64_t)job->prompt_tokens);
    json_put_integer(json, "completion_tokens", (int64_t)job->new_tokens);
    json_put_integer(json, "total_tokens", (int64_t)(job->prompt_tokens + job->new_tokens));
    json_begin(json, "prompt_tokens_details", '{');
    json_put_integer(json, "cached_tokens", (int64_t)job->reused_tokens);
    buffer_put(json, job->streams ? "}}}\n\n" : "}}}");
  }
  if (job->streams) buffer_put(json, "data: [DONE]\n\n");
  is_whole(json, &job->problem);
}
