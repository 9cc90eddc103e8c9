#include "tools/cli/score/line_job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/utf8.h"

#include "tools/common/terminal.h"

static bool encode(Record *record, const JobRules *rules, size_t length, int32_t **ids, size_t **offsets,
                   size_t *count) {
  const minf_status status =
      minf_tokenize(rules->tokenizer, rules->options, record->text.bytes, length, ids, offsets, count);
  if (status != MINF_ERROR_INPUT) check(status);
  if (status == MINF_ERROR_INPUT) buffer_put(&record->error, minf_error_message());
  return status == MINF_OK;
}

// A pair is encoded as one text, and the tokens past the context's own count are scored.
static void find_continuation(LineJob *job, const JobRules *rules) {
  Record *record = &job->record;
  int32_t *ids = NULL;
  size_t count = 0;
  if (!encode(record, rules, record->context_bytes, &ids, NULL, &count)) return;
  minf_free(ids);
  if (count == 0) {
    buffer_put(&record->error,
               "the context is empty, so nothing predicts the first token; --add-bos gives it one");
  } else if (count >= job->count) {
    buffer_put(&record->error,
               "the continuation adds no token to the context's; is it empty, or its leading space missing?");
  } else {
    job->listed = job->first = count;
  }
}

static void parse_json(Record *record, const JobRules *rules, const char *line, size_t length) {
  const char *results[8] = {"logprob", "scored_tokens", "perplexity", "greedy", "error"};
  size_t count = 5;
  if (rules->per_token) results[count++] = "tokens";
  if (rules->per_word) results[count] = "words";
  record_from_json(record, line, length, results);
}

void job_prepare(LineJob *job, const JobRules *rules, const char *line) {
  Record *record = &job->record;
  job->listed = rules->adds_bos;
  job->first = 1;
  job->greedy = true;
  if (rules->as_json) {
    parse_json(record, rules, line, job->line_bytes);
  } else {
    record_from_text(record, line, job->line_bytes);
  }
  size_t **offsets = rules->per_token || rules->per_word ? &job->offsets : NULL;
  if (record->error.length || !encode(record, rules, record->text.length, &job->ids, offsets, &job->count))
    return;
  if (record->is_pair) find_continuation(job, rules);
  if (record->error.length) job->count = 0;
  if (rules->per_word) job->logprobs = new_items(job->count, sizeof(float));
  if (rules->per_token) json_begin(&job->tokens, NULL, '[');
}

void job_take_window(LineJob *job, const JobRules *rules, const Scored *scored) {
  if (scored->failure && !job->record.error.length) buffer_put(&job->record.error, scored->failure);
  if (job->record.error.length) return;
  // Before the text's first window come the tokens that are listed but not scored.
  const bool starts_list = rules->per_token && scored->first == job->first;
  for (size_t i = job->listed; starts_list && i < job->first && i < job->count; i++) {
    open_token(&job->tokens, rules->tokenizer, job->ids[i], &job->offsets[2 * i]);
    buffer_put(&job->tokens, ", \"logprob\": null, \"rank\": null}");
  }
  if (!scored->request) return;
  const int32_t *ranks = NULL;
  size_t count = 0;
  const float *logprobs = minf_request_logprobs(scored->request, &ranks, &count);
  for (size_t i = 0; i < count; i++) {
    job->logprob += logprobs[i];
    job->greedy &= ranks[i] == 1;
    if (!rules->per_token) continue;
    const size_t at = scored->first + i;
    open_token(&job->tokens, rules->tokenizer, job->ids[at], &job->offsets[2 * at]);
    emit_token_score(&job->tokens, rules->tokenizer, scored->request, i);
    json_end(&job->tokens, '}');
  }
  if (rules->per_word) memcpy(job->logprobs + scored->first, logprobs, count * sizeof *logprobs);
  job->scored += count;
}

// The first offset from `at` that is not of a space, or with `spaces` false that is.
static size_t skip(const TextBuffer *text, size_t at, bool spaces) {
  while (at < text->length) {
    const size_t length = space_length(text->bytes + at, text->length - at);
    if ((length > 0) != spaces) break;
    at += length ? length : 1;
  }
  return at;
}

// "words": runs of characters between white space. A token counts toward the word in which it starts, and
// white space toward the word after it.
static void emit_words(TextBuffer *json, const LineJob *job) {
  const TextBuffer *text = &job->record.text;
  json_begin(json, "words", '[');
  size_t token = job->listed;
  size_t end = token < job->count ? job->offsets[2 * token] : 0;
  while (end && utf8_is_continuation(text->bytes[end])) end--;
  while (token < job->count) {
    const size_t start = skip(text, end, true), first_token = token;
    size_t next = start, scored = 0;
    double logprob = 0;
    do {  // again only where one token reaches into the next word
      end = skip(text, next, false);
      next = skip(text, end, true);
      for (; token < job->count && (job->offsets[2 * token] < end || next == text->length); token++) {
        scored += token >= job->first;
        logprob += token >= job->first ? job->logprobs[token] : 0;
      }
    } while (next < text->length && token > first_token && job->offsets[2 * token - 1] > next);
    json_begin(json, NULL, '{');
    json_put_bytes(json, "text", text->bytes + start, end - start);
    json_put_integer(json, "start", (int64_t)start);
    json_put_integer(json, "end", (int64_t)end);
    json_put_number(json, "logprob", scored ? logprob : NAN);
    json_put_integer(json, "token_count", (int64_t)(token - first_token));
    json_put_integer(json, "scored_tokens", (int64_t)scored);
    json_end(json, '}');
  }
  json_end(json, ']');
}

void job_add_result(TextBuffer *out, LineJob *job, const JobRules *rules) {
  if (job->record.error.length) record_drop_field(&job->record, "line");
  buffer_add(out, job->record.json.bytes, job->record.json.length);
  if (job->record.error.length) {
    json_put_string(out, "error", job->record.error.bytes);
    json_put_integer(out, "line", (int64_t)job->line);
  } else {
    json_put_number(out, "logprob", job->logprob);
    json_put_integer(out, "scored_tokens", (int64_t)job->scored);
    json_put_number(out, "perplexity", job->scored ? exp(-job->logprob / (double)job->scored) : NAN);
    if (job->record.is_pair) json_put_bool(out, "greedy", job->greedy);
    if (rules->per_token) {
      json_put_raw(out, "tokens", job->tokens.bytes, job->tokens.length);
      json_end(out, ']');
    }
    if (rules->per_word) emit_words(out, job);
  }
  buffer_add(out, "}\n", 2);
}

void job_free(LineJob *job) {
  record_free(&job->record);
  buffer_free(&job->tokens);
  minf_free(job->ids);
  minf_free(job->offsets);
  free(job->logprobs);
  free(job);
}
