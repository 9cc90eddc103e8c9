// Completions and chat completions as JSON.
#include <inttypes.h>
#include <time.h>

#include "tools/server/openai/openai.h"

// An answer's size is known only once it is computed, so the limit is put on a low estimate. Work that has
// begun then fails only far beyond it.
enum { POSSIBLE_EXCESS = 2, ACTUAL_EXCESS = 4 };

static size_t estimate_bytes(const Job *job, const Prompt *prompt, size_t new_tokens) {
  enum { CHOICE_BYTES = 64, TEXT_BYTES = 2, ID_BYTES = 4, PAIR_BYTES = 18, CHAT_TOKEN_BYTES = 56 };
  const size_t score_bytes =
      job->is_chat ? (job->top_count + 1) * CHAT_TOKEN_BYTES : (max_int(job->top_count, 1) + 1) * PAIR_BYTES;
  size_t bytes = CHOICE_BYTES + new_tokens * TEXT_BYTES + (job->echoes ? prompt->text.length : 0);
  if (job->has_ids) bytes += (new_tokens + (job->is_chat ? 0 : prompt->count)) * ID_BYTES;
  if (job->has_logprobs) bytes += (new_tokens + (job->echoes ? prompt->count : 0)) * score_bytes;
  return bytes;
}

// A text may end early, so new tokens count as certain only up to min_tokens, and as possible up to a limit
// that was asked for.
bool check_answer_size(Job *job, const Service *service) {
  size_t certain = 0, possible = 0;
  for (const Prompt *prompt = job->prompts; !job->streams && prompt < job->prompts + job->prompt_count;
       prompt++) {
    const bool is_bounded = job->limit_param || job->max_tokens < service->context || job->ignores_eos;
    certain += job->n * estimate_bytes(job, prompt, job->min_tokens);
    if (is_bounded) possible += job->n * estimate_bytes(job, prompt, job_new_tokens(job, prompt, service));
  }
  return job_check_output(job, service, certain) &&
         job_check_output(job, service, possible / POSSIBLE_EXCESS);
}

bool answer_begin(Job *job, const Service *service) {
  if (job->is_response) return true;  // whose head repeats the request, and so is written with it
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

void emit_drafts(TextBuffer *json, const Job *job) {
  json_put_integer(json, "drafted_tokens", job->drafted_tokens);
  json_put_integer(json, "accepted_tokens", job->accepted_tokens);
}

static void emit_usage(TextBuffer *json, const Job *job) {
  json_begin(json, "usage", '{');
  json_put_integer(json, "prompt_tokens", (int64_t)job->prompt_tokens);
  json_put_integer(json, "completion_tokens", (int64_t)job->new_tokens);
  json_put_integer(json, "total_tokens", (int64_t)(job->prompt_tokens + job->new_tokens));
  json_begin(json, "prompt_tokens_details", '{');
  json_put_integer(json, "cached_tokens", (int64_t)job->reused_tokens);
  json_end(json, '}');
  if (job->drafted_tokens) {
    json_begin(json, "completion_tokens_details", '{');
    emit_drafts(json, job);
    json_end(json, '}');
  }
  json_end(json, '}');
}

// As in vLLM, these stand within a completion's choice, and beside a chat's choices.
static void emit_prompt_ids(TextBuffer *json, const Job *job, const Prompt *prompt) {
  if (job->has_ids) json_put_ids(json, "prompt_token_ids", prompt->ids, prompt->count);
}

static void emit_new_ids(TextBuffer *json, const Job *job, const Choice *choice) {
  size_t prompt_count = 0, count = 0;
  const int32_t *ids = minf_request_tokens(choice->request, &prompt_count, &count);
  const size_t first = choice->written > prompt_count ? choice->written : prompt_count;
  if (job->has_ids) json_put_ids(json, "token_ids", ids + first, count - first);
}

static void close_choice(Job *job, TextBuffer *json, bool has_logprobs, const char *finish) {
  if (!has_logprobs) emit_optional(json, "logprobs", NULL);
  emit_optional(json, "finish_reason", finish);
  json_end(json, '}');
  if (!job->streams) return;
  json_end(json, ']');
  if (job->is_chat && !job->has_event) emit_prompt_ids(json, job, job->prompts);
  job->has_event = true;
  if (job->reports_usage && job->repeats_usage) emit_usage(json, job);
  if (job->reports_usage && !job->repeats_usage) emit_optional(json, "usage", NULL);
  buffer_put(json, "}\n\n");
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
  if (!choice->begun) emit_prompt_ids(json, job, choice->prompt);
  emit_new_ids(json, job, choice);
  if (job->has_logprobs) emit_completion_logprobs(json, job, choice, service->tokenizer);
  close_choice(job, json, job->has_logprobs, minf_request_finish_reason(choice->request));
}

// A call that was cut short is left out.
static void emit_whole_reply(TextBuffer *json, const Job *job, Choice *choice, const char *text,
                             size_t length) {
  const int64_t calls = minf_request_get(choice->request, "calls");
  const News reasoning = take_reasoning(choice);
  if (reasoning.length && !job->hides_reasoning)
    json_put_bytes(json, "reasoning_content", reasoning.text, reasoning.length);
  if (length || !calls) json_put_bytes(json, "content", text, length);
  if (!calls) return;
  if (!length) emit_optional(json, "content", NULL);
  json_begin(json, "tool_calls", '[');
  for (int64_t i = 0; i < calls; i++) emit_call(json, job, choice, take_arguments(choice));
  json_end(json, ']');
}

static void add_message(Job *job, Choice *choice, const char *text, size_t length, const Service *service) {
  TextBuffer *json = open_choice(job, choice);
  buffer_put(json,
             job->streams ? ", \"delta\": {" : ", \"message\": {\"role\": \"assistant\", \"refusal\": null");
  if (job->streams) json_put_bytes(json, "content", text, length);
  if (!job->streams) emit_whole_reply(json, job, choice, text, length);
  json_end(json, '}');
  emit_new_ids(json, job, choice);
  if (job->has_logprobs) emit_chat_logprobs(json, job, choice, service->tokenizer);
  close_choice(job, json, job->has_logprobs,
               job->streams ? NULL : minf_request_finish_reason(choice->request));
}

static void add_delta(Job *job, Choice *choice, const char *delta, const char *finish) {
  TextBuffer *json = open_choice(job, choice);
  buffer_put(json, ", \"delta\": ");
  buffer_put(json, delta);
  close_choice(job, json, false, finish);
}

static void add_reasoning_delta(Job *job, Choice *choice) {
  const News news = take_reasoning(choice);
  if (!news.length || job->hides_reasoning) return;
  TextBuffer *json = open_choice(job, choice);
  json_begin(json, "delta", '{');
  json_put_bytes(json, "reasoning_content", news.text, news.length);
  json_end(json, '}');
  close_choice(job, json, false, NULL);
}

static void add_call_deltas(Job *job, Choice *choice) {
  for (News news; (news = take_arguments(choice)).length;) {
    TextBuffer *json = open_choice(job, choice);
    buffer_put(json, ", \"delta\": {\"tool_calls\": [");
    emit_call(json, job, choice, news);
    buffer_put(json, "]}");
    close_choice(job, json, false, NULL);
  }
}

// As from OpenAI, a chat stream gives the role and the finish reason in events of their own.
void answer_choice(Job *job, Choice *choice, const char *text, size_t length, const Service *service) {
  const char *finish = minf_request_finish_reason(choice->request);
  size_t count = 0;
  minf_request_tokens(choice->request, NULL, &count);
  const bool has_news = length || ((job->has_logprobs || job->has_ids) && count > choice->written);
  if (job->is_response) {
    answer_response(job, choice, text, length);
  } else if (!job->is_chat) {
    if (!has_news && !finish) return;
    add_completion(job, choice, text, length, service);
  } else if (!job->streams) {
    add_message(job, choice, text, length, service);
  } else {
    if (!choice->begun) add_delta(job, choice, "{\"role\": \"assistant\", \"content\": \"\"}", NULL);
    add_reasoning_delta(job, choice);
    if (has_news) add_message(job, choice, text, length, service);
    add_call_deltas(job, choice);
    if (finish) add_delta(job, choice, "{}", finish);
  }
  choice->begun = true;
  choice->written = count;
  if (finish) job->held_bytes += choice->json.length;
  if (is_whole(&choice->json, &job->problem))
    job_check_output(job, service, job->held_bytes / ACTUAL_EXCESS + job->output.length);
}

void answer_end(Job *job) {
  TextBuffer *json = &job->output;
  if (job->is_response) return;
  if (!job->streams || job->reports_usage) {
    buffer_add(json, job->head.bytes, job->head.length);
    for (size_t i = 0; !job->streams && i < job->prompt_count * job->n; i++)
      json_put_raw(json, NULL, job->choices[i].json.bytes, job->choices[i].json.length);
    json_end(json, ']');
    if (job->is_chat && !job->streams) emit_prompt_ids(json, job, job->prompts);
    emit_usage(json, job);
    buffer_put(json, job->streams ? "}\n\n" : "}");
  }
  if (job->streams) buffer_put(json, "data: [DONE]\n\n");
  is_whole(json, &job->problem);
}
