#include "tools/common/records/sheet.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

#include "engine/base/json_writer.h"
#include "engine/base/utf8.h"
#include "tools/common/terminal.h"

enum { HEADER_LINES = 1000, LONGEST_NAME = 1000 };
static const char SEPARATORS[] = "\t,;";

static bool is_empty(const TextBuffer *cell) { return is_blank(cell->bytes, cell->length); }

static size_t filled_cells(const CsvRow *row) {
  size_t count = 0;
  for (size_t i = 0; i < row->cells.count; i++) count += !is_empty(&row->cells.items[i]);
  return count;
}

// In any letter case, and whatever white space is around it.
static bool has_name(const TextBuffer *cell, const char *name) {
  if (cell->length > LONGEST_NAME) return false;
  char *ours = (char *)utf8proc_NFKC_Casefold((const uint8_t *)name);
  char *theirs = (char *)utf8proc_NFKC_Casefold((const uint8_t *)cell->bytes);
  if (theirs) theirs[without_trailing_space(theirs, strlen(theirs))] = '\0';
  const bool same = ours && theirs && !strcmp(ours, theirs + leading_space(theirs, strlen(theirs)));
  free(ours);
  free(theirs);
  return same;
}

// How many cells have that name. One that is spelt exactly so hides those that are not.
static size_t find_column(const CsvRow *row, const char *name, size_t *index) {
  size_t found = 0;
  for (int exactly = 1; exactly >= 0 && !found; exactly--) {
    for (size_t i = 0; i < row->cells.count; i++) {
      const TextBuffer *cell = &row->cells.items[i];
      if (exactly ? strcmp(cell->bytes, name) != 0 : !has_name(cell, name)) continue;
      *index = i;
      found++;
    }
  }
  return found;
}

// Whether the row at `at` has that column. If so, sets the separator that gives it the most cells.
static bool is_header(Sheet *sheet, size_t at, const char *column) {
  size_t most = 0;
  for (const char *separator = SEPARATORS; *separator; separator++) {
    csv_split(&sheet->reader, at, *separator, &sheet->row);
    if (sheet->row.cells.count <= most || !find_column(&sheet->row, column, &sheet->text_column)) continue;
    most = sheet->row.cells.count;
    sheet->separator = (char)(most > 1 ? *separator : NO_SEPARATOR);
  }
  return most > 0;
}

// Leaves in `header` what is likeliest to be it: the first row of several cells that is as wide as the next.
static void guess_header(Sheet *sheet) {
  CsvReader *reader = &sheet->reader;
  const size_t end = reader->held.length;
  for (size_t at = 0; at < end; at = sheet->header.end) {
    for (const char *separator = SEPARATORS; *separator; separator++) {
      csv_split(reader, at, *separator, &sheet->header);
      if (filled_cells(&sheet->header) < 2) continue;
      if (sheet->header.end >= end) return;
      csv_split(reader, sheet->header.end, *separator, &sheet->row);
      if (sheet->row.cells.count == sheet->header.cells.count) return;
    }
  }
  sheet->header.cells.count = 0;
  const size_t first = leading_space(reader->held.bytes, end);
  if (first < end) csv_split(reader, first, NO_SEPARATOR, &sheet->header);
}

static void report_missing_column(Sheet *sheet, const char *column, bool is_optional) {
  guess_header(sheet);
  TextBuffer columns = {0};
  for (size_t i = 0; i < sheet->header.cells.count; i++) {
    const TextBuffer *cell = &sheet->header.cells.items[i];
    if (!is_empty(cell)) buffer_format(&columns, "%s\"%.60s\"", columns.length ? ", " : "", cell->bytes);
  }
  const char *file = sheet->reader.input.name;
  if (!is_optional) {
    fail(
        "%s has no column \"%s\"; its columns are %s. --column names one, and --format text reads plain "
        "lines",
        file, column, columns.length ? columns.bytes : "none");
  }
  if (columns.length) {
    note("%s has no column \"%s\", so it is read as plain lines; --column NAME takes one of its columns: %s",
         file, column, columns.bytes);
  }
  buffer_free(&columns);
}

static void name_columns(Sheet *sheet, const char *const *results) {
  for (size_t i = 0; i < sheet->header.cells.count; i++) {
    const TextBuffer *cell = &sheet->header.cells.items[i];
    if (utf8_valid_length(cell->bytes, cell->length) < cell->length)
      fail("the header of %s is not valid UTF-8; save the file as UTF-8", sheet->reader.input.name);
    if (is_empty(cell)) {
      const Phrase name = phrase("column_%zu", i + 1);
      list_add_name(&sheet->names, name.text, strlen(name.text), results);
    } else {
      const size_t start = leading_space(cell->bytes, cell->length);
      list_add_name(&sheet->names, cell->bytes + start,
                    without_trailing_space(cell->bytes, cell->length) - start, results);
      sheet->named_columns = i + 1;
    }
    TextBuffer *key = list_add(&sheet->keys);
    json_put_bytes(key, NULL, sheet->names.items[i].bytes, sheet->names.items[i].length);
    memmove(key->bytes, key->bytes + 1, key->length);  // the writer adds a key's quotes itself
    buffer_cut(key, key->length - 2);
  }
}

bool sheet_open(Sheet *sheet, const char *name, bool is_optional, const char *const *results) {
  CsvReader *reader = &sheet->reader;
  const char *file = reader->input.name;
  size_t at = 0, titles = 0;
  for (size_t line = 0;; line++) {
    if (line == HEADER_LINES || at > MAX_HELD_BYTES || csv_hold(reader, at, true) != LINE_READ) {
      report_missing_column(sheet, name, is_optional);
      return false;
    }
    if (is_header(sheet, at, name)) break;
    const char *start = reader->held.bytes + at, *end = memchr(start, '\n', reader->held.length - at);
    titles += start + strspn(start, " \t,;") != end;
    at += (size_t)(end - start) + 1;
  }
  csv_split(reader, at, sheet->separator, &sheet->header);
  if (find_column(&sheet->header, name, &sheet->text_column) > 1)
    fail("%s has more than one column \"%s\"; rename those that are not to be read", file, name);
  name_columns(sheet, results);
  csv_take(reader, sheet->header.end);
  if (titles) {
    note(
        "%s: line %zu is the header, as the first to hold \"%s\", so the %zu line%s of text above it %s "
        "skipped; --column names another column",
        file, reader->lines_taken, name, titles, plural(titles), titles == 1 ? "is" : "are");
  }
  return true;
}

bool sheet_has_other(const Sheet *sheet, const char *name) {
  size_t index = 0;
  return find_column(&sheet->header, name, &index) && index != sheet->text_column;
}

void sheet_close(Sheet *sheet) {
  input_close(&sheet->reader.input);
  buffer_free(&sheet->reader.held);
  list_free(&sheet->header.cells);
  list_free(&sheet->row.cells);
  list_free(&sheet->names);
  list_free(&sheet->keys);
}

// As where files were joined. In a table of one column it may well be a text.
static bool repeats_header(const Sheet *sheet) {
  const TextList *cells = &sheet->row.cells, *header = &sheet->header.cells;
  bool same = cells->count == header->count && sheet->named_columns > 1;
  for (size_t i = 0; same && i < cells->count; i++)
    same = !strcmp(cells->items[i].bytes, header->items[i].bytes);
  return same;
}

// Files of tabs often quote nothing, and two stray quotes would then join the rows between them.
static bool swallows_rows(const Sheet *sheet) {
  for (size_t i = 0; sheet->separator == '\t' && i < sheet->row.cells.count; i++) {
    const char *cell = sheet->row.cells.items[i].bytes;
    if (strchr(cell, '\n') && strchr(cell, '\t')) return true;
  }
  return false;
}

// What a spreadsheet does not show, or another program might read otherwise. Each is said once.
static void note_doubts(Sheet *sheet, const TextBuffer *text, size_t line) {
  const char *bytes = text->length ? text->bytes : "";
  const struct {
    bool found;
    const char *message;
  } doubts[] = {
      {sheet->row.stray_quote,
       "a cell starts with a quote that does not enclose it, so its quotes count as text"},
      {sheet->row.trimmed, "the spaces around a cell are dropped; quotes around them would keep them"},
      {swallows_rows(sheet),
       "a quoted cell holds tabs and line ends; if those are rows, double their quotes"},
      {strstr(bytes, "\u00A0") != NULL,
       "the text has a no-break space, which a model reads differently from a space"},
      {strchr(bytes, '\xCC') != NULL,
       "the text has combining accents, which a model may read differently from composed ones"},
  };
  for (size_t i = 0; i < COUNT_OF(doubts); i++) {
    if (!doubts[i].found || sheet->noted & 1U << i) continue;
    sheet->noted |= 1U << i;
    note("%s, first on line %zu: %s", sheet->reader.input.name, line, doubts[i].message);
  }
}

static void fill_record(const Sheet *sheet, Record *record) {
  const TextList *cells = &sheet->row.cells;
  const size_t width = sheet->names.count;
  json_begin(&record->json, NULL, '{');
  for (size_t i = 0; i < width || i < cells->count; i++) {
    const TextBuffer *cell = i < cells->count ? &cells->items[i] : &(TextBuffer){.bytes = ""};
    if (i >= sheet->named_columns && is_empty(cell)) continue;
    if (i < width) json_put_bytes(&record->json, sheet->keys.items[i].bytes, cell->bytes, cell->length);
    if (record->error.length) continue;
    if (i >= width) {
      buffer_format(
          &record->error,
          "the row has %zu cells, but the header %zu; put quotes around a cell that holds the separator",
          cells->count, width);
    } else if (utf8_valid_length(cell->bytes, cell->length) < cell->length) {
      buffer_format(&record->error, "cell %zu is not valid UTF-8; save the file as UTF-8", i + 1);
    } else if (i == sheet->text_column && i >= cells->count) {
      buffer_format(&record->error, "the row ends before the column \"%s\"", sheet->names.items[i].bytes);
    } else if (i == sheet->text_column) {
      buffer_add(&record->text, cell->bytes, cell->length);
    }
  }
}

LineResult sheet_read(Sheet *sheet, bool wait, Record *record, size_t *line) {
  CsvReader *reader = &sheet->reader;
  do {
    const LineResult result = csv_hold(reader, reader->taken, wait);
    if (result != LINE_READ) return result;
    *line = reader->lines_taken + 1;
    csv_split(reader, reader->taken, sheet->separator, &sheet->row);
    csv_take(reader, sheet->row.end);
  } while (!filled_cells(&sheet->row) || repeats_header(sheet));
  fill_record(sheet, record);
  note_doubts(sheet, &record->text, *line);
  return LINE_READ;
}

bool looks_like_table(const char *line, size_t length, const char *column) {
  const size_t indent = leading_space(line, length);
  if (memchr(line + indent, '\t', length - indent)) return true;
  Sheet alone = {.reader.input = {.descriptor = STDIN_FILENO, .ended = true}};
  buffer_put(&alone.reader.input.decoded, "");
  buffer_add(&alone.reader.held, line, length);
  buffer_put(&alone.reader.held, "\n");
  const bool found = is_header(&alone, 0, column) && alone.separator != NO_SEPARATOR;
  sheet_close(&alone);
  return found;
}
