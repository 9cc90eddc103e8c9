#include "tools/server/openai/answer.h"

#include <inttypes.h>
#include <time.h>

#include "tools/server/openai/logprobs.h"

void answer_begin(Job *job, const Service *service) {
  const char *chat_object = job->streams ? "chat.completion.chunk" : "chat.completion";
  text_format(&job->head, "%s{\"id\": \"%scmpl-%016" PRIx64 "\"", job->streams ? "data: " : "",
              job->is_chat ? "chat" : "", random_bits());
  emit_string(&job->head, "object", job->is_chat ? chat_object : "text_completion");
  emit_integer(&job->head, "created", time(NULL));
  emit_string(&job->head, "model", service->name);
  emit_open(&job->head, "choices", '[');
}

static Text *open_choice(Job *job, Choice *choice) {
  Text *json = job->streams ? &job->output : &choice->json;
  if (job->streams) text_add(json, job->head.bytes, job->head.length);
  emit_open(json, NULL, '{');
  emit_integer(json, "index", choice - job->choices);
  return json;
}

static void close_choice(const Job *job, Text *json, bool has_logprobs, const char *finish) {
  if (!has_logprobs) emit_optional(json, "logprobs", NULL);
  emit_optional(json, "finish_reason", finish);
  emit_close(json, '}');
  if (job->streams) text_put(json, job->reports_usage ? "], \"usage\": null}\n\n" : "]}\n\n");
}

static void add_completion(Job *job, Choice *choice, const char *text, size_t length,
                           const Service *service) {
  Text *json = open_choice(job, choice);
  if (job->echoes && !choice->begun) {
    Text both = {0};
    text_add(&both, choice->prompt->text.bytes, choice->prompt->text.length);
    text_add(&both, text, length);
    emit_bytes(json, "text", both.bytes, both.length);
    text_free(&both);
  } else {
    emit_bytes(json, "text", text, length);
  }
  if (job->has_logprobs) emit_completion_logprobs(json, choice, job->echoes, service->tokenizer);
  close_choice(job, json, job->has_logprobs, minf_request_finish_reason(choice->request));
}

static void add_message(Job *job, Choice *choice, const char *text, size_t length, const Service *service) {
  Text *json = open_choice(job, choice);
  text_put(json,
           job->streams ? ", \"delta\": {" : ", \"message\": {\"role\": \"assistant\", \"refusal\": null");
  emit_bytes(json, "content", text, length);
  emit_close(json, '}');
  if (job->has_logprobs) emit_chat_logprobs(json, choice, service->tokenizer);
  close_choice(job, json, job->has_logprobs,
               job->streams ? NULL : minf_request_finish_reason(choice->request));
}

static void add_delta(Job *job, Choice *choice, const char *delta, const char *finish) {
  Text *json = open_choice(job, choice);
  text_put(json, ", \"delta\": ");
  text_put(json, delta);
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
}

void answer_end(Job *job) {
  Text *json = &job->output;
  if (!job->streams || job->reports_usage) {
    text_add(json, job->head.bytes, job->head.length);
    for (size_t i = 0; !job->streams && i < job->prompt_count * job->n; i++)
      emit_raw(json, NULL, job->choices[i].json.bytes, job->choices[i].json.length);
    emit_close(json, ']');
    emit_open(json, "usage", '{');
    emit_integer(json, "prompt_tokens", (int64_t)job->prompt_tokens);
    emit_integer(json, "completion_tokens", (int64_t)job->new_tokens);
    emit_integer(json, "total_tokens", (int64_t)(job->prompt_tokens + job->new_tokens));
    emit_open(json, "prompt_tokens_details", '{');
    emit_integer(json, "cached_tokens", (int64_t)job->reused_tokens);
    text_put(json, job->streams ? "}}}\n\n" : "}}}");
  }
  if (job->streams) text_put(json, "data: [DONE]\n\n");
}
