#include "tools/cli/score/line_job.h"

#include <stdlib.h>
#include <string.h>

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
  if (!encode(record, rules, job->context_bytes, &ids, NULL, &count)) return;
  minf_free(ids);
  if (count == 0) {
    buffer_put(&record->error,
               "the context is empty, so nothing predicts the first token; --add-bos gives it one");
  } else if (count >= job->count) {
    buffer_put(&record->error,
               "the continuation adds no token to the context's; is it empty, or its leading space missing?");
  } else {
    job->listed = job->first = count;
    const size_t *first = &job->offsets[2 * count];
    job->boundary_moved = first[0] != job->context_bytes || first[1] <= job->typed_context_bytes;
  }
}

void name_results(JobRules *rules) {
  static const char *const always[] = {"logprob", "scored_tokens",  "perplexity",
                                       "greedy",  "boundary_moved", "error"};
  size_t count = 0;
  for (; count < COUNT_OF(always); count++) rules->results[count] = always[count];
  if (rules->per_token) rules->results[count++] = "tokens";
  if (rules->per_word) rules->results[count++] = "words";
  rules->results[count] = NULL;
}

static bool add_field(Record *record, const WantedField *field) {
  if (field->value) return record_add_string(record, field);
  buffer_format(&record->error,
                "no field \"%s\"; a record has \"text\", or \"context\" and \"continuation\", unless "
                "--column names another",
                field->name);
  return false;
}

static void read_json(LineJob *job, const JobRules *rules, const char *line) {
  Record *record = &job->record;
  WantedField fields[] = {
      {.name = rules->column ? rules->column : "text"}, {.name = "context"}, {.name = "continuation"}, {0}};
  const WantedField *text = &fields[0], *context = &fields[1], *continuation = &fields[2];
  ResultNames results = {.names = rules->results};  // CSV renames a field that has a result's name
  if (!record_from_json(record, line, job->line_bytes, fields, rules->writes_csv ? NULL : &results)) return;
  job->is_pair = rules->column ? !strcmp(rules->column, "continuation") && context->value
                               : continuation->value || (context->value && !text->value);
  job->has_idle_context = !job->is_pair && context->value && context->value != text->value;
  if (!job->is_pair) {
    add_field(record, text);
  } else if (add_field(record, context)) {
    // A space belongs to the token after it, so lm-evaluation-harness moves it to the continuation.
    job->typed_context_bytes = record->text.length;
    job->context_bytes = without_trailing_space(record->text.bytes, record->text.length);
    add_field(record, continuation);
  }
}

void job_prepare(LineJob *job, const JobRules *rules, const char *line) {
  Record *record = &job->record;
  job->listed = rules->adds_bos;
  job->first = 1;
  job->greedy = true;
  if (rules->format == FORMAT_TEXT) record_from_text(record, "text", line, job->line_bytes);
  if (rules->format == FORMAT_JSON_LINES) read_json(job, rules, line);
  size_t **offsets = rules->per_token || rules->per_word || job->is_pair ? &job->offsets : NULL;
  if (record->error.length || !encode(record, rules, record->text.length, &job->ids, offsets, &job->count))
    return;
  if (job->is_pair) find_continuation(job, rules);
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

void job_sum_words(LineJob *job) {
  if (job->listed >= job->count) return;
  size_t *spans = NULL, token = job->listed;
  check(minf_split_words(job->record.text.bytes, job->record.text.length, job->offsets + 2 * token,
                         job->count - token, &spans, &job->word_count));
  job->words = new_items(job->word_count, sizeof *job->words);
  for (size_t i = 0; i < job->word_count; i++) {
    const size_t *span = &spans[4 * i];
    WordScore *word = &job->words[i];
    *word = (WordScore){.start = span[0], .end = span[1], .token_count = span[2]};
    for (const size_t end = token + word->token_count; token < end; token++) {
      word->scored_tokens += token >= job->first;
      word->logprob += token >= job->first ? job->logprobs[token] : 0;
    }
    word->is_whole = word->scored_tokens == word->token_count && !span[3];
  }
  minf_free(spans);
}

static void emit_words(TextBuffer *json, const LineJob *job) {
  json_begin(json, "words", '[');
  for (size_t i = 0; i < job->word_count; i++) {
    const WordScore *word = &job->words[i];
    json_begin(json, NULL, '{');
    json_put_bytes(json, "text", job->record.text.bytes + word->start, word->end - word->start);
    json_put_integer(json, "start", (int64_t)word->start);
    json_put_integer(json, "end", (int64_t)word->end);
    json_put_number(json, "logprob", word->scored_tokens ? word->logprob : NAN);
    json_put_integer(json, "token_count", (int64_t)word->token_count);
    json_put_integer(json, "scored_tokens", (int64_t)word->scored_tokens);
    json_put_number(json, "surprisal_bits", word->is_whole ? surprisal_bits(word->logprob) : NAN);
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
    json_put_number(out, "perplexity", job_perplexity(job));
    if (job->is_pair) json_put_bool(out, "greedy", job->greedy);
    if (job->boundary_moved) json_put_bool(out, "boundary_moved", true);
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
  free(job->words);
  free(job);
}
