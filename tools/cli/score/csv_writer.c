#include "tools/cli/score/csv_writer.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include "engine/base/utf8.h"
#include "tools/common/scanner.h"
#include "tools/common/terminal.h"

enum {
  EXACT_DIGITS = 15,  // a spreadsheet rounds a longer integer
  MAX_HELD_OUTPUT = 1 << 20,
};
#define DIGITS "0123456789"

// Such as 12, -0.5, 0,5 or 1e-05, but not 007, +1 or 2E10: what a spreadsheet reads without losing anything.
static bool is_plain_number(const char *text, size_t length) {
  const char *at = text + (*text == '-');
  const size_t whole = strspn(at, DIGITS);
  if (!whole || whole > EXACT_DIGITS || (whole > 1 && *at == '0')) return false;
  at += whole;
  if ((*at == '.' || *at == ',') && isdigit((unsigned char)at[1])) at += 1 + strspn(at + 1, DIGITS);
  if ((*at == 'e' || *at == 'E') && (at[1] == '-' || at[1] == '+') && isdigit((unsigned char)at[2]))
    at += 2 + strspn(at + 2, DIGITS);
  return at == text + length;
}

static bool is_truth_value(const char *text) {
  return !strcasecmp(text, "true") || !strcasecmp(text, "false");
}

// Whether it has digits, and no words but those of numbers, dates and times.
static bool is_like_a_number(const char *text, size_t length) {
  static const char months[] =
      "jan feb mar apr may jun jul aug sep sept oct nov dec january february march april june july august "
      "september october november december";
  static const char after_digits[] = "e t z a p am pm";
  const size_t first_digit = strcspn(text, DIGITS);
  if (!text[first_digit]) return false;
  for (size_t at = 0; at < length;) {
    char word[16] = "";
    for (size_t i = 0; i + 1 < sizeof word && isalpha((unsigned char)text[at]); i++)
      word[i] = (char)tolower((unsigned char)text[at++]);
    if (*word && !has_word(months, word) && !(at > first_digit && has_word(after_digits, word))) return false;
    if (*word) continue;
    int32_t code = 0;
    at += utf8_next(text + at, length - at, &code);
    const utf8proc_category_t category = utf8proc_category(code);
    if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) return false;
  }
  return true;
}

// Whether a spreadsheet would take it for a formula, number, date or truth value. Text that starts with an
// apostrophe counts too, so that taking one off always gives the text back.
static bool needs_apostrophe(const char *text, size_t length) {
  const char first = text[leading_space(text, length)];
  return (first && strchr("=+-@'", first)) || *text == '\t' || *text == '\r' || is_truth_value(text) ||
         !strcasecmp(text, "#N/A") || is_like_a_number(text, length);
}

// `text` ends with a NUL. Unless it `is_value`, it stays text. Semicolons and tabs are quoted too, as a
// spreadsheet may split there.
static void add_cell(const CsvWriter *writer, TextBuffer *out, const TextBuffer *text, bool is_value) {
  const bool quoted = strcspn(text->bytes, ",;\t\"\r\n") < text->length ||
                      leading_space(text->bytes, text->length) ||
                      without_trailing_space(text->bytes, text->length) < text->length;
  if (quoted) buffer_put(out, "\"");
  if (!is_value && needs_apostrophe(text->bytes, text->length)) buffer_put(out, "'");
  for (size_t start = 0, at = 0; at <= text->length; at++) {
    if (at < text->length && text->bytes[at] != '"') continue;
    (writer->to_terminal ? add_visible : buffer_add)(out, text->bytes + start, at - start);
    if (at < text->length) buffer_put(out, "\"\"");
    start = at + 1;
  }
  if (quoted) buffer_put(out, "\"");
}

// With the comma after it, as are the next two.
static void add_number(CsvWriter *writer, TextBuffer *out, double value) {
  buffer_cut(&writer->number, 0);
  if (isfinite(value)) json_put_number(&writer->number, NULL, value);
  buffer_add(out, writer->number.bytes, writer->number.length);
  buffer_put(out, ",");
}

static void add_count(TextBuffer *out, size_t count) { buffer_format(out, "%zu,", count); }
static void add_truth(TextBuffer *out, bool value) { buffer_put(out, value ? "true," : "false,"); }

static Scanner fields_of(const LineJob *job) {
  const TextBuffer *json = &job->record.json;
  return (Scanner){json->bytes + 1, json->bytes + json->length, NULL};
}

// Reads a field into `key` and `value`. A string is decoded, null is empty, and the rest stays as written.
static bool next_field(CsvWriter *writer, Scanner *fields, bool *is_string) {
  TextBuffer *value = &writer->value;
  buffer_cut(&writer->key, 0);
  buffer_cut(value, 0);
  if (!scanner_string(fields, &writer->key) || !scanner_mark(fields, ':', NULL)) return false;
  *is_string = scanner_peek(fields) == '"';
  const char *start = fields->at;
  (void)(*is_string ? scanner_string(fields, value) : scanner_value(fields, 1));
  if (!*is_string || utf8_valid_length(value->bytes, value->length) < value->length) {
    buffer_cut(value, 0);
    buffer_add(value, start, *start == 'n' ? 0 : (size_t)(fields->at - start));
  }
  scanner_mark(fields, ',', NULL);
  return true;
}

static bool is_for_pairs(const char *result) { return has_word("greedy boundary_moved", result); }

const char *const *csv_result_names(bool per_word) {
  static const char *const of_record[] = {"logprob", "surprisal_bits", "scored_tokens", "perplexity",
                                          "greedy",  "boundary_moved", "error",         NULL};
  static const char *const of_word[] = {"word_number",    "word",           "token_count", "logprob",
                                        "surprisal_bits", "boundary_moved", "error",       NULL};
  return per_word ? of_word : of_record;
}

// Excel reads a file as UTF-8 only after a byte-order mark. A pipe's reader is better off without one.
static bool starts_a_file(void) {
  struct stat status;
  return fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0;
}

void csv_start(CsvWriter *writer, TextBuffer *out, LineJob *const *jobs, size_t count) {
  if (writer->started) return;
  writer->started = true;
  TextList *columns = &writer->columns, names = {0};
  for (size_t i = 0; i < count; i++) {
    writer->has_pairs |= jobs[i]->is_pair;
    Scanner fields = fields_of(jobs[i]);
    bool is_string = false;
    for (size_t likely = 0; next_field(writer, &fields, &is_string); likely++) {
      if (list_find(columns, &writer->key, likely) == columns->count)
        buffer_add(list_add(columns), writer->key.bytes, writer->key.length);
    }
  }
  const char *const *results = csv_result_names(writer->rules->per_word);
  if (starts_a_file()) buffer_put(out, "\xEF\xBB\xBF");
  for (size_t i = 0; i < columns->count; i++) {
    list_add_name(&names, columns->items[i].bytes, columns->items[i].length, results);
    add_cell(writer, out, &names.items[i], false);
    buffer_put(out, ",");
  }
  for (; *results; results++) {
    if (writer->has_pairs || !is_for_pairs(*results))
      buffer_format(out, "%s%c", *results, results[1] ? ',' : '\n');
  }
  list_free(&names);
}

// A table does not say which of its cells are numbers, so those that look it count as such.
static bool is_value(const CsvWriter *writer, size_t column, bool is_string) {
  const TextBuffer *value = &writer->value;
  const bool may_be = writer->rules->format == FORMAT_TABLE ? column != writer->text_column : !is_string;
  const bool is_fraction = !is_string && isdigit((unsigned char)value->bytes[value->bytes[0] == '-']) &&
                           strpbrk(value->bytes, ".eE");
  return may_be &&
         (is_fraction || is_plain_number(value->bytes, value->length) || is_truth_value(value->bytes));
}

static void read_item(CsvWriter *writer, const LineJob *job) {
  writer->cells.count = 0;
  while (writer->cells.count < writer->columns.count) list_add(&writer->cells);
  Scanner fields = fields_of(job);
  bool is_string = false;
  for (size_t likely = 0; next_field(writer, &fields, &is_string); likely++) {
    const size_t column = list_find(&writer->columns, &writer->key, likely);
    if (column < writer->columns.count) {
      buffer_cut(&writer->cells.items[column], 0);
      add_cell(writer, &writer->cells.items[column], &writer->value, is_value(writer, column, is_string));
    } else if (!writer->noted_loss) {
      writer->noted_loss = true;
      note(
          "the CSV has only the columns of the first records, so it leaves out \"%s\" of line %zu, and any "
          "other new field",
          writer->key.bytes, job->line);
    }
  }
}

static void add_item(const CsvWriter *writer, TextBuffer *out) {
  for (size_t i = 0; i < writer->cells.count; i++) {
    buffer_add(out, writer->cells.items[i].bytes, writer->cells.items[i].length);
    buffer_put(out, ",");
  }
}

static void add_word(CsvWriter *writer, TextBuffer *out, const LineJob *job, size_t index) {
  const WordScore *word = &job->words[index];
  add_count(out, index + 1);
  buffer_cut(&writer->value, 0);
  buffer_add(&writer->value, job->record.text.bytes + word->start, word->end - word->start);
  add_cell(writer, out, &writer->value, false);
  buffer_put(out, ",");
  add_count(out, word->token_count);
  add_number(writer, out, word->is_whole ? word->logprob : NAN);
  add_number(writer, out, word->is_whole ? surprisal_bits(word->logprob) : NAN);
}

static void add_totals(CsvWriter *writer, TextBuffer *out, const LineJob *job) {
  const double logprob = job->scored ? job->logprob : NAN;
  add_number(writer, out, logprob);
  add_number(writer, out, surprisal_bits(logprob));
  add_count(out, job->scored);
  add_number(writer, out, job_perplexity(job));
  if (writer->has_pairs && job->is_pair) add_truth(out, job->greedy);
  if (writer->has_pairs && !job->is_pair) buffer_put(out, ",");
}

// An item with an error, or without words, still gets its row.
static void add_no_results(CsvWriter *writer, TextBuffer *out, const LineJob *job) {
  for (const char *const *result = csv_result_names(writer->rules->per_word); result[1]; result++) {
    if (writer->has_pairs || !is_for_pairs(*result)) buffer_put(out, ",");
  }
  if (!job->record.error.length) return;
  buffer_cut(&writer->value, 0);
  buffer_format(&writer->value, "line %zu: %s", job->line, job->record.error.bytes);
  add_cell(writer, out, &writer->value, false);
}

void csv_add_result(CsvWriter *writer, TextBuffer *out, const LineJob *job) {
  read_item(writer, job);
  const bool per_word = writer->rules->per_word;
  const size_t rows = per_word ? job->word_count : 1;
  if (job->record.error.length || !rows) {
    add_item(writer, out);
    add_no_results(writer, out, job);
    buffer_put(out, "\n");
    return;
  }
  for (size_t row = 0; row < rows; row++) {
    add_item(writer, out);
    if (per_word) add_word(writer, out, job, row);
    if (!per_word) add_totals(writer, out, job);
    if (writer->has_pairs) add_truth(out, job->boundary_moved);
    buffer_put(out, "\n");
    if (out->length > MAX_HELD_OUTPUT) write_output(out);  // each word's row repeats the whole text
  }
}

void csv_writer_free(CsvWriter *writer) {
  list_free(&writer->columns);
  list_free(&writer->cells);
  buffer_free(&writer->key);
  buffer_free(&writer->value);
  buffer_free(&writer->number);
}
