// Runs a record's request, and adds the answer to its fields.
#include "tools/batch/item.h"

#include <stdlib.h>
#include <string.h>

#include "tools/common/scanner.h"
#include "tools/common/session.h"
#include "tools/common/terminal.h"
#include "tools/server/openai/openai.h"

// A line is the record's own fields, none of which has a result's name, and then "text" or "error".
Match item_match(const Item *item, const char *line, size_t length) {
  const TextBuffer *own = &item->record.json;
  if (length < own->length || memcmp(line, own->bytes, own->length) != 0) return MATCH_NONE;
  Scanner whole = {line, line + length, NULL}, rest = {line + own->length, line + length, NULL};
  if (!scanner_value(&whole, 0) || scanner_peek(&whole) >= 0) return MATCH_NONE;
  scanner_mark(&rest, ',', NULL);
  scanner_peek(&rest);
  if (!strncmp(rest.at, "\"error\"", 7)) return MATCH_ERROR;
  return !item->record.error.length && !strncmp(rest.at, "\"text\"", 6) ? MATCH_ANSWER : MATCH_NONE;
}

static void finish(Item *item) {
  buffer_put(&item->record.json, "}\n");
  buffer_free(&item->record.text);
  item->is_finished = true;
}

static void finish_with_error(Item *item) {
  Record *record = &item->record;
  const bool has_line = record_has_field(record, "line");
  json_put_string(&record->json, "error", record->error.bytes);
  if (!has_line) json_put_integer(&record->json, "line", (int64_t)item->line);
  if (item->is_request) emit_optional(&record->json, "response", NULL);
  finish(item);
}

static void copy_value(TextBuffer *json, const char *key, JsonSpan value) {
  if (value.at) json_put_raw(json, key, value.at, (size_t)(value.end - value.at));
}

// Takes the results from the first choice of the server's answer.
static void finish_with_answer(Item *item, const Job *job, const Service *service) {
  const JsonSpan whole = {job->last.bytes.bytes, job->last.bytes.bytes + job->last.bytes.length};
  Members answer, choice, message;
  Problem none = {0};
  read_object(&answer, whole, "", &none);
  JsonSpan choices = field_value(&answer, "choices"), first = {0};
  next_item(&choices, NULL, &first);
  read_object(&choice, first, "", &none);
  read_object(&message, field_value(&choice, "message"), "", &none);
  const JsonSpan text = item->is_chat ? field_value(&message, "content") : field_value(&choice, "text");
  const JsonSpan reason = field_value(&choice, "finish_reason");

  TextBuffer *json = &item->record.json;
  copy_value(json, "text", text);
  if (!text.at) json_put_string(json, "text", "");
  copy_value(json, "reasoning_content", field_value(&message, "reasoning_content"));
  if (!item->is_request) copy_value(json, "tool_calls", field_value(&message, "tool_calls"));
  copy_value(json, "finish_reason", reason);
  json_put_integer(json, "prompt_tokens", (int64_t)job->prompt_tokens);
  json_put_integer(json, "completion_tokens", (int64_t)job->new_tokens);
  if (item->logprobs.length) json_put_raw(json, "logprobs", item->logprobs.bytes, item->logprobs.length);
  if (item->is_request) {
    buffer_put(json, ", \"error\": null, \"response\": {\"status_code\": 200");
    copy_value(json, "body", whole);
    json_end(json, '}');
  }
  item->prompt_tokens = job->prompt_tokens;
  item->new_tokens = job->new_tokens;
  item->is_cut =
      value_is(reason, "\"length\"") && job_new_tokens(job, job->prompts, service) < job->max_tokens;
  item->is_empty = !item->is_chat && value_is(text, "\"\"") && value_is(reason, "\"stop\"");
  finish(item);
}

static void end_job(Item *item, Service *service) {
  Job *job = item->job;
  if (job->problem.status) {
    buffer_put(&item->record.error, job->problem.message);
    finish_with_error(item);
  } else {
    finish_with_answer(item, job, service);
  }
  job_release(job, service);
  item->job = NULL;
}

// The job comes with its kind and its record's seed, which stands in for whatever a server would draw.
static bool read_request(Job *job, const Members *fields, Service *service) {
  const uint64_t seed = job->seed;
  if (!(job->is_chat ? read_chat : read_completion)(job, fields, service)) return false;
  if (!job->has_seed) job->seed = seed;
  job->id = seed;
  job->streams = false;
  return true;
}

void item_start(Item *item, Service *service) {
  if (item->record.error.length) {
    finish_with_error(item);
    return;
  }
  item->job = new_items(1, sizeof(Job));
  *item->job =
      (Job){.read = read_request, .body = item->record.text, .is_chat = item->is_chat, .seed = item->seed};
  item->record.text = (TextBuffer){0};
  if (job_read(item->job, service)) {
    job_submit(item->job, service);
  } else {
    end_job(item, service);
  }
}

// In the form of `run`'s. A body that asks for log-probabilities itself has them in its response.
static void keep_logprobs(Item *item, const minf_request *request, const minf_tokenizer *tokenizer) {
  if (request && !item->job->has_logprobs && minf_request_finish_reason(request) &&
      minf_request_logprobs(request, NULL, NULL))
    emit_new_logprobs(&item->logprobs, NULL, tokenizer, request);
}

void item_advance(Item *item, Service *service) {
  keep_logprobs(item, item->job->choices[0].request, service->tokenizer);
  if (job_follow(item->job, service, 0, &(Chain){0})) {
    job_submit(item->job, service);
  } else {
    end_job(item, service);
  }
}

void item_free(Item *item) {
  record_free(&item->record);
  buffer_free(&item->logprobs);
}
