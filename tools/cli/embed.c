// `mini-infer embed`: a vector for each record of a file, in the same order.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/score/scorer.h"
#include "tools/common/embedding_json.h"
#include "tools/common/records/record_reader.h"
#include "tools/common/terminal.h"

static const char *const RESULTS[] = {"embedding", "token_count", "error", NULL};

typedef struct {
  Record record;
  size_t line, token_count;
  double fraction_read;  // of the input, with this record; -1 if unknown
} EmbeddedText;

typedef struct {
  RecordReader reader;
  Scorer scorer;
  const char *pooling;
  bool as_base64, to_terminal;
  TextBuffer out, first_failure;
  size_t records, failures, tokens;
  double start, fraction_done;
  Progress progress;
} Embedder;

static void take_result(void *context, const Scored *scored) {
  Embedder *embedder = context;
  EmbeddedText *text = scored->owner;
  Record *record = &text->record;
  TextBuffer *out = &embedder->out;
  if (scored->failure) buffer_put(&record->error, scored->failure);
  if (record->error.length) record_drop_field(record, "line");
  buffer_add(out, record->json.bytes, record->json.length);
  if (record->error.length) {
    json_put_string(out, "error", record->error.bytes);
    json_put_integer(out, "line", (int64_t)text->line);
    if (embedder->failures++ == 0)
      buffer_format(&embedder->first_failure, "line %zu: %s", text->line, record->error.bytes);
  } else {
    json_put_integer(out, "token_count", (int64_t)text->token_count);
    emit_embedding(out, scored->request, !strcmp(embedder->pooling, "none"), embedder->as_base64);
    embedder->records++;
    embedder->tokens += text->token_count;
  }
  buffer_put(out, "}\n");
  embedder->fraction_done = text->fraction_read;
  record_free(record);
  free(text);
}

static double rate(const Embedder *embedder) {
  return (double)embedder->tokens / (seconds_now() - embedder->start);
}

static void flush_results(void *context) {
  Embedder *embedder = context;
  if (embedder->out.length && embedder->to_terminal) progress_clear(&embedder->progress);
  write_output(&embedder->out);
  progress_show(&embedder->progress, embedder->fraction_done, "%s records, %s tokens/s",
                figure_count((int64_t)embedder->records).text, figure_rate(rate(embedder)).text);
}

// Takes over the record.
static void add_record(Embedder *embedder, Record record, size_t line, double fraction_read) {
  Scorer *scorer = &embedder->scorer;
  EmbeddedText *text = new_items(1, sizeof *text);
  int32_t *ids = NULL;
  size_t count = 0;
  if (!record.error.length) {
    const minf_status status = minf_tokenize(scorer->tokenizer, scorer->options, record.text.bytes,
                                             record.text.length, &ids, NULL, &count);
    if (status != MINF_ERROR_INPUT) check(status);
    if (status == MINF_ERROR_INPUT) buffer_put(&record.error, minf_error_message());
  }
  *text = (EmbeddedText){record, line, count, fraction_read};
  scorer_add_embedding(scorer, ids, count, record.error.length > 0, text, record.json.length);
  minf_free(ids);
}

static void read_json(Record *record, const char *column, const RecordLine *line) {
  WantedField fields[] = {{.name = column}, {0}};
  ResultNames results = {.names = RESULTS, .renames = true};
  if (!record_from_json(record, line->bytes, line->length, fields, &results)) return;
  if (fields->value) {
    record_add_string(record, fields);
  } else {
    buffer_format(&record->error, "no field \"%s\"; --column names the field to embed", column);
  }
}

static void embed_records(Embedder *embedder) {
  RecordReader *reader = &embedder->reader;
  for (LineResult result = LINE_READ; result != LINE_NO_MORE;) {
    Record record = {0};
    RecordLine line;
    result = records_next(reader, result == LINE_NOT_YET, &record, &line);
    if (result != LINE_READ) {
      scorer_drain(&embedder->scorer);  // a writer that pauses may be waiting for these answers
      continue;
    }
    if (reader->format == FORMAT_TEXT) record_from_text(&record, "text", line.bytes, line.length);
    if (reader->format == FORMAT_JSON_LINES) read_json(&record, reader->column, &line);
    add_record(embedder, record, line.number, input_fraction(reader->input));
  }
}

static void embed_prompt(Embedder *embedder, const char *prompt) {
  Record record = {0};
  record_from_text(&record, "text", prompt, strlen(prompt));
  add_record(embedder, record, 1, -1);
  scorer_drain(&embedder->scorer);
}

// What the option comes to: as given, or else by the checkpoint, or else `fallback`.
static const char *in_effect(const Arguments *arguments, const minf_model *model, const char *name,
                             const char *fallback) {
  const char *value = argument(arguments, name);
  if (!value || !strcmp(value, "auto")) value = minf_model_default(model, name);
  return value ? value : fallback;
}

static void report_totals(const Embedder *embedder, const char *input) {
  TextBuffer line = setup_line(embedder->scorer.model, embedder->scorer.engine);
  report("embedded %s token%s of %s record%s in %.2f s, %s tokens/s, pooling %s; %s",
         figure_count((int64_t)embedder->tokens).text, plural(embedder->tokens),
         figure_count((int64_t)embedder->records).text, plural(embedder->records),
         seconds_now() - embedder->start, figure_rate(rate(embedder)).text, embedder->pooling, line.bytes);
  buffer_free(&line);
  if (!embedder->records && !embedder->failures) note("%s holds no records", input);
  if (!embedder->failures) return;
  note("%zu record%s of %s could not be embedded, starting with %s", embedder->failures,
       plural(embedder->failures), input, embedder->first_failure.bytes);
}

static int command_embed(const Arguments *arguments) {
  const char *prompt = argument(arguments, "prompt"), *encoding = argument(arguments, "encoding");
  if (prompt &&
      (argument(arguments, "file") || argument(arguments, "format") || argument(arguments, "column")))
    fail_usage("--prompt is one text, and goes with none of --file, --format and --column");
  Embedder embedder = {.reader = {.column = "text", .column_is_optional = true, .results = RESULTS},
                       .as_base64 = encoding && !strcmp(encoding, "base64"),
                       .to_terminal = isatty(STDOUT_FILENO),
                       .fraction_done = -1};
  if (!prompt) records_open(&embedder.reader, arguments);
  embedder.scorer =
      scorer_open_for_embeddings(arguments, (ScorerClient){take_result, flush_results, &embedder});
  embedder.pooling = in_effect(arguments, embedder.scorer.model, "pooling", "mean");
  embedder.start = seconds_now();
  if (prompt) {
    embed_prompt(&embedder, prompt);
  } else {
    embed_records(&embedder);
  }
  progress_clear(&embedder.progress);
  report_totals(&embedder, prompt ? "--prompt" : embedder.reader.input->name);

  buffer_free(&embedder.out);
  buffer_free(&embedder.first_failure);
  if (!prompt) records_close(&embedder.reader);
  scorer_close(&embedder.scorer);
  return embedder.failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const Flag flags[] = {
    {"prompt", STRING("TEXT"), "", "One text, in place of a file."},
    RECORD_FLAGS,
    {"column", STRING("NAME"), "text",
     "The table's column to embed, in any letter case, or the field of JSON Lines."},
    {"encoding", ONE_OF("float, base64"), "float",
     "Write a vector as a list of numbers, or as its little-endian f32 bytes, which is shorter and faster."},
    BATCH_SIZE_FLAGS,
    {"json", SWITCH, "", "Changes nothing: the output is JSON Lines."},
    {0},
};

const Command embed_command = {
    .name = "embed",
    .usage = "[-p TEXT | -f FILE] [FLAGS]",
    .summary = "Give a vector for each line, JSON record or row of a table.",
    .example = "mini-infer embed -f sentences.txt --normalize > vectors.jsonl",
    .flags = flags,
    .options = "model engine text embedding -chat-template -speculate -profile -cache-sizing",
    .run = command_embed,
};
