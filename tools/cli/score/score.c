// `mini-infer score`: log-probabilities for each line of a file, as JSON Lines in the same order.
// A GPU scores short lines faster than one core can parse, tokenize and write them. So lines are read in
// blocks, and a second thread prepares one block while this one scores the block before it.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/score/line_job.h"
#include "tools/common/input.h"
#include "tools/common/terminal.h"

enum { BLOCK_LINES = 2048, BLOCK_BYTES = 1 << 17 };

typedef struct {
  const JobRules *rules;
  TextBuffer lines;  // end to end
  LineJob *jobs[BLOCK_LINES];
  size_t count;
} LineBlock;

typedef struct {
  InputFile input;
  Scorer scorer;
  JobRules rules;
  bool warns_of_json, to_terminal;
  TextBuffer out, first_failure;
  size_t lines_read, records, failures, scored;
  double start, fraction_done;
  Progress progress;
} Scoring;

static void take_window(void *context, const Scored *scored) {
  Scoring *scoring = context;
  LineJob *job = scored->owner;
  job_take_window(job, &scoring->rules, scored);
  if (!scored->last) return;
  job_add_result(&scoring->out, job, &scoring->rules);
  scoring->records++;
  scoring->fraction_done = job->fraction_read;
  if (!job->record.error.length) {
    scoring->scored += job->scored;
  } else if (scoring->failures++ == 0) {
    buffer_format(&scoring->first_failure, "line %zu: %s", job->line, job->record.error.bytes);
  }
  job_free(job);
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

// Returns why the block ended. With `wait` it waits for its first line, and only for that.
static LineResult read_block(Scoring *scoring, LineBlock *block, bool wait) {
  while (block->count < BLOCK_LINES && block->lines.length < BLOCK_BYTES) {
    const char *line = NULL;
    size_t length = 0;
    const LineResult result = input_line(&scoring->input, wait && !block->count, &line, &length);
    if (result != LINE_READ) return result;
    scoring->lines_read++;
    if (is_blank(line, length)) continue;
    if (scoring->warns_of_json && length > 2 && !memcmp(line, "{\"", 2)) {
      note("%s looks like JSON Lines, but is scored as plain lines; pass --format jsonl",
           scoring->input.name);
    }
    scoring->warns_of_json = false;
    LineJob *job = block->jobs[block->count++] = new_items(1, sizeof(LineJob));
    *job = (LineJob){
        .line = scoring->lines_read, .line_bytes = length, .fraction_read = input_fraction(&scoring->input)};
    buffer_add(&block->lines, line, length);
  }
  return LINE_READ;
}

static void *prepare_block(void *context) {
  LineBlock *block = context;
  const char *line = block->lines.bytes;
  for (size_t i = 0; i < block->count; line += block->jobs[i++]->line_bytes)
    job_prepare(block->jobs[i], block->rules, line);
  buffer_free(&block->lines);
  return NULL;
}

static void score_block(Scoring *scoring, LineBlock *block) {
  for (size_t i = 0; i < block->count; i++) {
    LineJob *job = block->jobs[i];
    scorer_add(&scoring->scorer, job->ids, job->count, job->first, job, job->line_bytes);
  }
  block->count = 0;
}

static void score_lines(Scoring *scoring) {
  LineBlock blocks[2] = {{.rules = &scoring->rules}, {.rules = &scoring->rules}};
  LineResult result = LINE_READ;
  for (int turn = 0; result != LINE_NO_MORE; turn = !turn) {
    LineBlock *next = &blocks[turn];
    result = read_block(scoring, next, result == LINE_NOT_YET);
    pthread_t thread;
    const bool threaded = pthread_create(&thread, NULL, prepare_block, next) == 0;
    score_block(scoring, &blocks[!turn]);
    if (threaded) pthread_join(thread, NULL);
    if (!threaded) prepare_block(next);
    if (result == LINE_READ) continue;
    score_block(scoring, next);  // a writer that pauses may be waiting for these answers
    scorer_drain(&scoring->scorer);
  }
}

static void report_totals(const Scoring *scoring) {
  json_object *model = describe_model(scoring->scorer.model);
  TextBuffer line = {0};
  add_model_line(&line, model);
  const size_t records = scoring->records - scoring->failures;
  report("scored %s token%s of %s record%s in %.2f s, %s tokens/s, %s; %s",
         figure_count((int64_t)scoring->scored).text, plural(scoring->scored),
         figure_count((int64_t)records).text, plural(records), seconds_now() - scoring->start,
         figure_rate(rate(scoring)).text, scoring->rules.adds_bos ? "BOS added" : "no BOS added", line.bytes);
  buffer_free(&line);
  json_object_put(model);
  if (!scoring->records) note("%s is empty, or holds only blank lines", scoring->input.name);
  if (!scoring->failures) return;
  note("%zu record%s of %s could not be scored, starting with %s", scoring->failures,
       plural(scoring->failures), scoring->input.name, scoring->first_failure.bytes);
}

static int command_score(const Arguments *arguments) {
  const char *file = argument(arguments, "file");
  const char *format = argument(arguments, "format");
  const bool by_name = !format || !strcmp(format, "auto");
  const bool as_json = by_name ? format_by_name(file) == FORMAT_JSON_LINES : !strcmp(format, "jsonl");
  if (!file && isatty(STDIN_FILENO)) fail_usage("score needs text: give -f FILE, or pipe it in");
  Scoring scoring = {
      .input = input_open(file), .warns_of_json = by_name && !as_json, .to_terminal = isatty(STDOUT_FILENO)};
  refuse_own_output(&scoring.input);
  scoring.scorer = scorer_open(arguments, true, (ScorerClient){take_window, flush_results, &scoring});
  if (scoring.scorer.stride == scoring.scorer.window) {
    fail_usage("score needs a --stride below the window of %zu tokens, or a long text would lose tokens",
               scoring.scorer.window);
  }
  scoring.rules = (JobRules){
      .tokenizer = scoring.scorer.tokenizer,
      .options = copy_options(scoring.scorer.options),
      .as_json = as_json,
      .adds_bos = scoring.scorer.adds_bos,
      .per_token = argument_on(arguments, "per-token") || argument_integer(arguments, "top-logprobs", 0),
      .per_word = argument_on(arguments, "per-word")};
  scoring.start = seconds_now();
  score_lines(&scoring);
  progress_clear(&scoring.progress);
  report_totals(&scoring);

  minf_options_free(scoring.rules.options);
  buffer_free(&scoring.out);
  buffer_free(&scoring.first_failure);
  input_close(&scoring.input);
  scorer_close(&scoring.scorer);
  return scoring.failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const Flag flags[] = {
    {"file", STRING("FILE"), "",
     "One record a line, in UTF-8 or in UTF-16 with a byte-order mark; - is stdin."},
    {"format", ONE_OF("auto, text, jsonl"), "auto",
     "Plain lines, or JSON Lines with text, or with context and continuation; auto goes by the file's name."},
    {"per-token", SWITCH, "", "Add each token's id, text, byte offsets, log-probability and rank."},
    {"top-logprobs", INTEGER_IN(0, 20), "0",
     "Add this many of the likeliest tokens to each token; implies --per-token."},
    {"per-word", SWITCH, "", "Add the sum for each word."},
    SCORER_FLAGS,
    {"json", SWITCH, "", "Changes nothing: the output is always JSON Lines."},
    {0},
};

const Command score_command = {
    .name = "score",
    .usage = "-f FILE [FLAGS]",
    .summary = "Give each line's log-probability, as JSON Lines.",
    .example = "mini-infer score -f sentences.txt --per-word > scores.jsonl",
    .flags = flags,
    .options = "model engine -chat-template -prefix-reuse -profile -cache-sizing",
    .run = command_score,
};
