// `mini-infer score`: log-probabilities for each record of a file, in the same order.
// A GPU scores short lines faster than one core can parse, tokenize and write them. So lines are read in
// blocks, and a second thread prepares one block while this one scores the block before it.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/score/csv_writer.h"
#include "tools/common/records/record_reader.h"
#include "tools/common/terminal.h"

enum { BLOCK_LINES = 2048, BLOCK_BYTES = 1 << 17 };

typedef struct {
  const JobRules *rules;
  TextBuffer lines;  // end to end; none of a table
  LineJob *jobs[BLOCK_LINES];
  size_t count, bytes;
} LineBlock;

typedef struct {
  RecordReader reader;
  Scorer scorer;
  JobRules rules;
  CsvWriter csv;
  bool to_terminal, noted_context;
  TextBuffer out, first_failure;
  size_t records, failures, scored, moved;
  double start, fraction_done;
  Progress progress;
} Scoring;

static void take_window(void *context, const Scored *scored) {
  Scoring *scoring = context;
  LineJob *job = scored->owner;
  job_take_window(job, &scoring->rules, scored);
  if (!scored->last) return;
  if (job->has_idle_context && !scoring->noted_context) {
    scoring->noted_context = true;
    note(
        "line %zu: \"context\" only passes through; to score a text after it, name the text \"continuation\"",
        job->line);
  }
  if (scoring->rules.per_word) job_sum_words(job);
  if (scoring->rules.writes_csv) {
    csv_add_result(&scoring->csv, &scoring->out, job);
  } else {
    job_add_result(&scoring->out, job, &scoring->rules);
  }
  scoring->records++;
  scoring->fraction_done = job->fraction_read;
  if (!job->record.error.length) {
    scoring->scored += job->scored;
    scoring->moved += job->boundary_moved;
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
  progress_show(&scoring->progress, scoring->reader.input->size ? scoring->fraction_done : -1,
                "%s records, %s tokens/s", figure_count((int64_t)scoring->records).text,
                figure_rate(rate(scoring)).text);
}

// The memory that a job holds follows this.
static size_t input_bytes(const LineJob *job) {
  return job->line_bytes ? job->line_bytes : job->record.json.length;
}

// Returns why the block ended. With `wait` it waits for its first record, and only for that.
static LineResult read_block(Scoring *scoring, LineBlock *block, bool wait) {
  for (block->bytes = 0; block->count < BLOCK_LINES && block->bytes < BLOCK_BYTES; wait = false) {
    LineJob job = {0};
    RecordLine line;
    const LineResult result = records_next(&scoring->reader, wait, &job.record, &line);
    if (result != LINE_READ) return result;
    job.line = line.number;
    job.line_bytes = line.length;
    buffer_add(&block->lines, line.bytes, line.length);
    job.fraction_read = input_fraction(scoring->reader.input);
    block->bytes += input_bytes(&job);
    block->jobs[block->count++] = memcpy(new_items(1, sizeof job), &job, sizeof job);
  }
  return LINE_READ;
}

static void *prepare_block(void *context) {
  LineBlock *block = context;
  const char *line = block->lines.bytes ? block->lines.bytes : "";
  for (size_t i = 0; i < block->count; line += block->jobs[i++]->line_bytes)
    job_prepare(block->jobs[i], block->rules, line);
  buffer_free(&block->lines);
  return NULL;
}

static void score_block(Scoring *scoring, LineBlock *block) {
  if (scoring->rules.writes_csv && block->count)
    csv_start(&scoring->csv, &scoring->out, block->jobs, block->count);
  for (size_t i = 0; i < block->count; i++) {
    LineJob *job = block->jobs[i];
    scorer_add(&scoring->scorer, job->ids, job->count, job->first, job, input_bytes(job));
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
  if (scoring->rules.writes_csv) csv_start(&scoring->csv, &scoring->out, NULL, 0);
  write_output(&scoring->out);
}

static void report_totals(const Scoring *scoring) {
  TextBuffer line = setup_line(scoring->scorer.model, scoring->scorer.engine);
  const size_t records = scoring->records - scoring->failures;
  report("scored %s token%s of %s record%s in %.2f s, %s tokens/s, %s; %s",
         figure_count((int64_t)scoring->scored).text, plural(scoring->scored),
         figure_count((int64_t)records).text, plural(records), seconds_now() - scoring->start,
         figure_rate(rate(scoring)).text, scoring->rules.adds_bos ? "BOS added" : "no BOS added", line.bytes);
  buffer_free(&line);
  if (!scoring->records) {
    note("%s is empty, or holds only blank lines%s", scoring->reader.input->name,
         scoring->rules.format == FORMAT_TABLE ? " below its header" : "");
  }
  if (scoring->moved) {
    note(
        "in %zu record%s the scored tokens do not start where the continuation does; boundary_moved marks "
        "them",
        scoring->moved, plural(scoring->moved));
  }
  if (!scoring->failures) return;
  note("%zu record%s of %s could not be scored, starting with %s", scoring->failures,
       plural(scoring->failures), scoring->reader.input->name, scoring->first_failure.bytes);
}

static bool argument_is(const Arguments *arguments, const char *name, const char *value) {
  return argument(arguments, name) && !strcmp(argument(arguments, name), value);
}

static JobRules read_rules(const Arguments *arguments) {
  JobRules rules = {
      .column = argument(arguments, "column"),
      .writes_csv = argument_is(arguments, "output-format", "csv"),
      .per_token = argument_on(arguments, "per-token") || argument_integer(arguments, "top-logprobs", 0),
      .per_word = argument_on(arguments, "per-word")};
  if (rules.writes_csv && (rules.per_token || argument_on(arguments, "json")))
    fail_usage(
        "--output-format csv does not go with --per-token, --top-logprobs or --json; it takes --per-word");
  name_results(&rules);
  return rules;
}

static void open_input(Scoring *scoring, const Arguments *arguments) {
  JobRules *rules = &scoring->rules;
  scoring->reader =
      (RecordReader){.column = "text",
                     .column_is_optional = true,
                     .results = rules->writes_csv ? csv_result_names(rules->per_word) : rules->results};
  records_open(&scoring->reader, arguments);
  rules->format = scoring->reader.format;
  const Sheet *sheet = &scoring->reader.sheet;
  if (rules->format == FORMAT_TABLE && sheet_has_other(sheet, "context")) {
    note(
        "%s: the column \"context\" only passes through; to score a text after a context, write JSON Lines "
        "with \"context\" and \"continuation\"",
        scoring->reader.input->name);
  }
  scoring->csv =
      (CsvWriter){.rules = rules, .to_terminal = scoring->to_terminal, .text_column = sheet->text_column};
  for (size_t i = 0; i < sheet->named_columns; i++)
    buffer_add(list_add(&scoring->csv.columns), sheet->names.items[i].bytes, sheet->names.items[i].length);
  if (rules->format == FORMAT_TEXT) buffer_put(list_add(&scoring->csv.columns), "text");
}

static int command_score(const Arguments *arguments) {
  Scoring scoring = {.rules = read_rules(arguments), .to_terminal = isatty(STDOUT_FILENO)};
  open_input(&scoring, arguments);
  scoring.scorer = scorer_open(arguments, true, (ScorerClient){take_window, flush_results, &scoring});
  if (scoring.scorer.stride == scoring.scorer.window) {
    fail_usage("score needs a --stride below the window of %zu tokens, or a long text would lose tokens",
               scoring.scorer.window);
  }
  scoring.rules.tokenizer = scoring.scorer.tokenizer;
  scoring.rules.options = copy_options(scoring.scorer.options);
  scoring.rules.adds_bos = scoring.scorer.adds_bos;
  scoring.start = seconds_now();
  score_lines(&scoring);
  progress_clear(&scoring.progress);
  report_totals(&scoring);

  minf_options_free(scoring.rules.options);
  buffer_free(&scoring.out);
  buffer_free(&scoring.first_failure);
  csv_writer_free(&scoring.csv);
  records_close(&scoring.reader);
  scorer_close(&scoring.scorer);
  return scoring.failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const Flag flags[] = {
    RECORD_FLAGS,
    {"column", STRING("NAME"), "text",
     "The table's column to score, in any letter case, or the field of JSON Lines."},
    {"output-format", ONE_OF("jsonl, csv"), "jsonl",
     "CSV has a row a record, or with --per-word a row a word."},
    {"per-token", SWITCH, "", "Add each token's id, text, byte offsets, log-probability and rank."},
    {"top-logprobs", INTEGER_IN(0, 20), "0",
     "Add this many of the likeliest tokens to each token; implies --per-token."},
    {"per-word", SWITCH, "", "Add the sum for each word."},
    SCORER_FLAGS,
    {"json", SWITCH, "", "Changes nothing: the output is JSON Lines by default."},
    {0},
};

const Command score_command = {
    .name = "score",
    .usage = "-f FILE [FLAGS]",
    .summary = "Give the log-probability of each line, JSON record or row of a table.",
    .example = "mini-infer score -f sentences.txt --per-word > scores.jsonl",
    .flags = flags,
    .options = "model engine -chat-template -prefix-reuse -speculate -profile -cache-sizing",
    .run = command_score,
};
