#include "tools/cli/score/line_job.h"

#include <math.h>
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
static void find_continuation(Record *record, Detail *detail, const JobRules *rules) {
  int32_t *ids = NULL;
  size_t count = 0;
  if (!encode(record, rules, record->context_bytes, &ids, NULL, &count)) return;
  minf_free(ids);
  if (count == 0) {
    buffer_put(&record->error,
               "the context is empty, so nothing predicts the first token; --add-bos gives it one");
  } else if (count >= detail->count) {
    buffer_put(&record->error,
               "the continuation adds no token to the context's; is it empty, or its leading space missing?");
  } else {
    detail->listed = detail->first = count;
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
  Detail *detail = &job->detail;
  *detail =
      (Detail){.tokenizer = rules->tokenizer, .text = &record->text, .listed = rules->adds_bos, .first = 1};
  job->greedy = true;
  if (rules->as_json) {
    parse_json(record, rules, line, job->line_bytes);
  } else {
    record_from_text(record, line, job->line_bytes);
  }
  size_t **offsets = rules->per_token || rules->per_word ? &detail->offsets : NULL;
  if (record->error.length ||
      !encode(record, rules, record->text.length, &detail->ids, offsets, &detail->count))
    return;
  if (record->is_pair) find_continuation(record, detail, rules);
  if (record->error.length) detail->count = 0;
  if (rules->per_word) detail->logprobs = new_items(detail->count, sizeof(float));
  if (rules->per_token) json_begin(&job->tokens, NULL, '[');
}

void job_take_window(LineJob *job, const JobRules *rules, const Scored *scored) {
  if (job->record.error.length) return;
  if (scored->failure) {
    buffer_put(&job->record.error, scored->failure);
    return;
  }
  if (rules->per_token) emit_window_tokens(&job->tokens, &job->detail, scored);
  if (!scored->request) return;
  const int32_t *ranks = NULL;
  size_t count = 0;
  const float *logprobs = minf_request_logprobs(scored->request, &ranks, &count);
  for (size_t i = 0; i < count; i++) {
    job->logprob += logprobs[i];
    job->greedy &= ranks[i] == 1;
  }
  if (rules->per_word) memcpy(job->detail.logprobs + scored->first, logprobs, count * sizeof *logprobs);
  job->scored += count;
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
    if (rules->per_word) emit_words(out, &job->detail);
  }
  buffer_add(out, "}\n", 2);
}

void job_free(LineJob *job) {
  record_free(&job->record);
  buffer_free(&job->tokens);
  minf_free(job->detail.ids);
  minf_free(job->detail.offsets);
  free(job->detail.logprobs);
  free(job);
}
