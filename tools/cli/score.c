// `mini-infer score`: log-probabilities for each line of a file, as JSON Lines in the same order.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/input.h"
#include "tools/cli/record.h"
#include "tools/cli/score_detail.h"
#include "tools/cli/terminal.h"

enum { MAX_JSON_DEPTH = 64 };

// A line on its way through the scorer.
typedef struct {
  Record record;
  Detail detail;
  Text tokens;  // the open array of "tokens"
  size_t line, scored;
  double logprob, fraction_read;
  bool greedy;
} Job;

typedef struct {
  Input input;
  Scorer scorer;
  json_tokener *parser;     // NULL for plain lines
  const char *replaced[8];  // the fields that this run writes
  bool per_token, per_word, to_terminal;
  Text out, first_failure;
  size_t records, failures, first_failed_line, scored;
  double start, fraction_done;
  Progress progress;
} Scoring;

static void add_result(Text *out, const Scoring *scoring, const Job *job) {
  text_add(out, job->record.json.bytes, job->record.json.length);
  if (job->record.error.length) {
    emit_string(out, "error", job->record.error.bytes);
    emit_integer(out, "line", (int64_t)job->line);
  } else {
    emit_number(out, "logprob", job->logprob);
    emit_integer(out, "scored_tokens", (int64_t)job->scored);
    emit_number(out, "perplexity", job->scored ? exp(-job->logprob / (double)job->scored) : NAN);
    if (job->record.is_pair) emit_bool(out, "greedy", job->greedy);
    if (scoring->per_token) {
      emit_raw(out, "tokens", job->tokens.bytes, job->tokens.length);
      emit_close(out, ']');
    }
    if (scoring->per_word) emit_words(out, &job->detail);
  }
  text_add(out, "}\n", 2);
}

static void finish_job(Scoring *scoring, Job *job) {
  add_result(&scoring->out, scoring, job);
  scoring->records++;
  scoring->fraction_done = job->fraction_read;
  if (job->record.error.length && scoring->failures++ == 0) {
    scoring->first_failed_line = job->line;
    text_add(&scoring->first_failure, job->record.error.bytes, job->record.error.length);
  }
  record_free(&job->record);
  text_free(&job->tokens);
  minf_free(job->detail.ids);
  minf_free(job->detail.offsets);
  free(job->detail.logprobs);
  free(job);
}

static void take_window(void *context, const Scored *scored) {
  Scoring *scoring = context;
  Job *job = scored->owner;
  if (scored->failure && !job->record.error.length) text_put(&job->record.error, scored->failure);
  if (scored->request) {
    const int32_t *ranks = NULL;
    size_t count = 0;
    const float *logprobs = minf_request_logprobs(scored->request, &ranks, &count);
    for (size_t i = 0; i < count; i++) {
      job->logprob += logprobs[i];
      job->greedy &= ranks[i] == 1;
    }
    if (scoring->per_word) memcpy(job->detail.logprobs + scored->first, logprobs, count * sizeof *logprobs);
    job->scored += count;
    scoring->scored += count;
  }
  if (scoring->per_token && !job->record.error.length) emit_window_tokens(&job->tokens, &job->detail, scored);
  if (scored->last) finish_job(scoring, job);
}

static double rate(const Scoring *scoring) {
  return (double)scoring->scored / (seconds_now() - scoring->start);
}

static void flush_results(void *context) {
  Scoring *scoring = context;
  if (scoring->out.length && scoring->to_terminal) progress_clear(&scoring->progress);
  write_output(&scoring->out);
  progress_show(&scoring->progress, scoring->input.size ? scoring->fraction_done : -1,
                "%s records, %s tokens/s", figure_count((int64_t)scoring->records).text,
                figure_rate(rate(scoring)).text);
}

static bool encode(const Scoring *scoring, Record *record, size_t length, int32_t **ids, size_t **offsets,
                   size_t *count) {
  const Scorer *scorer = &scoring->scorer;
  const minf_status status =
      minf_tokenize(scorer->tokenizer, scorer->options, record->text.bytes, length, ids, offsets, count);
  if (status != MINF_ERROR_INPUT) check(status);
  if (status == MINF_ERROR_INPUT) text_put(&record->error, minf_error_message());
  return status == MINF_OK;
}

// A pair is encoded as one text, and the tokens past the context's own count are scored.
static void tokenize_job(const Scoring *scoring, Job *job) {
  Record *record = &job->record;
  Detail *detail = &job->detail;
  size_t **offsets = scoring->per_token || scoring->per_word ? &detail->offsets : NULL;
  if (!encode(scoring, record, record->text.length, &detail->ids, offsets, &detail->count)) return;
  detail->listed = scoring->scorer.adds_bos;
  if (record->is_pair) {
    int32_t *ids = NULL;
    if (!encode(scoring, record, record->context_bytes, &ids, NULL, &detail->first)) return;
    minf_free(ids);
    detail->listed = detail->first;
    if (detail->first == 0) {
      text_put(&record->error,
               "the context is empty, so nothing predicts the first token; --add-bos gives it one");
    } else if (detail->first >= detail->count) {
      text_put(&record->error,
               "the continuation adds no token to the context's; is it empty, or its leading space missing?");
    }
  }
  if (scoring->per_word) detail->logprobs = new_items(detail->count, sizeof(float));
  if (scoring->per_token) emit_open(&job->tokens, NULL, '[');
}

static void add_line(Scoring *scoring, size_t number, const char *line, size_t length) {
  Job *job = new_items(1, sizeof *job);
  *job = (Job){.detail = {.tokenizer = scoring->scorer.tokenizer, .text = &job->record.text, .first = 1},
               .line = number,
               .fraction_read = input_fraction(&scoring->input),
               .greedy = true};
  if (scoring->parser) {
    record_from_json(&job->record, line, length, scoring->parser, scoring->replaced);
  } else {
    record_from_text(&job->record, line, length);
  }
  if (!job->record.error.length) tokenize_job(scoring, job);
  const size_t count = job->record.error.length ? 0 : job->detail.count;
  scorer_add(&scoring->scorer, job->detail.ids, count, count ? job->detail.first : 1, job, length);
}

static bool is_blank(const char *line, size_t length) {
  size_t at = 0;
  for (size_t space = 1; space; at += space) space = space_length(line + at, length - at);
  return at == length;
}

static void score_lines(Scoring *scoring, bool warn_of_json) {
  const char *line = NULL;
  size_t length = 0;
  for (size_t number = 1;; number++) {
    LineResult result = input_line(&scoring->input, false, &line, &length);
    if (result == LINE_NOT_YET) {  // the writer may be waiting for our answers
      scorer_drain(&scoring->scorer);
      result = input_line(&scoring->input, true, &line, &length);
    }
    if (result == LINE_NO_MORE) break;
    if (is_blank(line, length)) continue;
    if (warn_of_json && length > 2 && !memcmp(line, "{\"", 2)) {
      note("%s looks like JSON Lines, but is scored as plain lines; pass --format jsonl",
           scoring->input.name);
    }
    warn_of_json = false;
    add_line(scoring, number, line, length);
  }
  scorer_drain(&scoring->scorer);
}

static void list_replaced_fields(Scoring *scoring) {
  static const char *const always[] = {"logprob", "scored_tokens", "perplexity", "greedy", "error"};
  size_t count = 0;
  for (; count < COUNT_OF(always); count++) scoring->replaced[count] = always[count];
  if (scoring->per_token) scoring->replaced[count++] = "tokens";
  if (scoring->per_word) scoring->replaced[count] = "words";
}

static void report_totals(const Scoring *scoring) {
  json_object *model = describe_model(scoring->scorer.model);
  Text line = {0};
  add_model_line(&line, model);
  report("scored %s tokens of %s records in %.2f s, %s tokens/s, %s; %s",
         figure_count((int64_t)scoring->scored).text,
         figure_count((int64_t)(scoring->records - scoring->failures)).text, seconds_now() - scoring->start,
         figure_rate(rate(scoring)).text, scoring->scorer.adds_bos ? "BOS added" : "no BOS added",
         line.bytes);
  text_free(&line);
  json_object_put(model);
  if (!scoring->failures) return;
  note("%zu of %zu records could not be scored; the first, %s line %zu: %s", scoring->failures,
       scoring->records, scoring->input.name, scoring->first_failed_line, scoring->first_failure.bytes);
}

static int command_score(const Arguments *arguments) {
  const char *file = argument(arguments, "file");
  const char *format = argument(arguments, "format");
  const bool by_name = !format || !strcmp(format, "auto");
  if (!file && isatty(STDIN_FILENO)) fail_usage("score needs text: give -f FILE, or pipe it in");
  Scoring scoring = {
      .input = input_open(file),
      .per_token = argument_on(arguments, "per-token") || argument_integer(arguments, "top-logprobs", 0),
      .per_word = argument_on(arguments, "per-word"),
      .to_terminal = isatty(STDOUT_FILENO)};
  if (by_name ? is_json_lines(file) : !strcmp(format, "jsonl")) {
    scoring.parser = json_tokener_new_ex(MAX_JSON_DEPTH);
    if (!scoring.parser) fail_out_of_memory();
    json_tokener_set_flags(scoring.parser, JSON_TOKENER_STRICT);
  }
  list_replaced_fields(&scoring);
  scoring.scorer = scorer_open(arguments, true, (ScorerClient){take_window, flush_results, &scoring});
  if (scoring.scorer.stride == scoring.scorer.window) {
    fail_usage("score needs a --stride below the window of %zu tokens, or a long text would lose tokens",
               scoring.scorer.window);
  }
  scoring.start = seconds_now();
  score_lines(&scoring, by_name && !scoring.parser);
  progress_clear(&scoring.progress);
  report_totals(&scoring);

  if (scoring.parser) json_tokener_free(scoring.parser);
  text_free(&scoring.out);
  text_free(&scoring.first_failure);
  input_close(&scoring.input);
  scorer_close(&scoring.scorer);
  return scoring.failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const Flag flags[] = {
    {"file", "string", "FILE", "",
     "One record a line, in UTF-8 or in UTF-16 with a byte-order mark; - is stdin.", NULL},
    {"format", "choice", "auto, text, jsonl", "auto",
     "Plain lines, or JSON Lines with text, or with context and continuation; auto goes by the file's name.",
     NULL},
    {"per-token", "flag", "", "", "Add each token's id, text, byte offsets, log-probability and rank.", NULL},
    {"top-logprobs", "integer", "0 to 20", "0",
     "Add this many of the likeliest tokens to each token; implies --per-token.", NULL},
    {"per-word", "flag", "", "", "Add the sum for each word.", NULL},
    SCORER_FLAGS,
    {"json", "flag", "", "", "Changes nothing: the output is always JSON Lines.", NULL},
    {0},
};

const Command score_command = {
    .name = "score",
    .usage = "-f FILE [FLAGS]",
    .summary = "Give each line's log-probability, as JSON Lines.",
    .example = "mini-infer score -f sentences.txt --per-word > scores.jsonl",
    .flags = flags,
    .options = "model engine",
    .run = command_score,
};
