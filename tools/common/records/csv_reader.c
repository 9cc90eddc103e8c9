#include "tools/common/records/csv_reader.h"

#include <string.h>

LineResult csv_hold(CsvReader *reader, size_t at, bool wait) {
  if (at < reader->held.length) return LINE_READ;
  const char *line = NULL;
  size_t length = 0;
  const LineResult result = input_line(&reader->input, wait, &line, &length);
  if (result != LINE_READ) return result;
  buffer_add(&reader->held, line, length);
  buffer_put(&reader->held, "\n");
  return LINE_READ;
}

// Adds the text of the cell that a quote opens at `open`, and returns the cell's end. Returns 0 unless the
// cell ends with its closing quote: files that quote nothing have cells such as "Yes," she said.
static size_t read_quoted(CsvReader *reader, size_t open, char separator, TextBuffer *cell) {
  const TextBuffer *held = &reader->held;
  for (size_t at = open + 1; at - open < MAX_HELD_BYTES && csv_hold(reader, at, true) == LINE_READ;) {
    const char *quote = memchr(held->bytes + at, '"', held->length - at);
    const size_t end = quote ? (size_t)(quote - held->bytes) : held->length;
    const bool doubled = quote && quote[1] == '"';
    buffer_add(cell, held->bytes + at, end + doubled - at);
    at = doubled ? end + 2 : end;
    if (!quote || doubled) continue;
    at += 1 + strspn(quote + 1, " ");
    return held->bytes[at] == separator || held->bytes[at] == '\n' ? at : 0;
  }
  return 0;
}

static size_t read_cell(CsvReader *reader, size_t at, char separator, CsvRow *row) {
  TextBuffer *cell = list_add(&row->cells);
  const size_t start = at + strspn(reader->held.bytes + at, " ");
  if (reader->held.bytes[start] == '"') {
    const size_t end = read_quoted(reader, start, separator, cell);
    if (end) return end;
    buffer_cut(cell, 0);
    row->stray_quote = true;
  }
  const char *bytes = reader->held.bytes;
  size_t end = start;
  while (bytes[end] != separator && bytes[end] != '\n') end++;
  size_t last = end;
  while (last > start && bytes[last - 1] == ' ') last--;
  buffer_add(cell, bytes + start, last - start);
  row->trimmed |= cell->length && cell->length < end - at;
  return end;
}

void csv_split(CsvReader *reader, size_t at, char separator, CsvRow *row) {
  row->cells.count = 0;
  row->stray_quote = row->trimmed = false;
  do {
    at = read_cell(reader, at, separator, row) + 1;
  } while (reader->held.bytes[at - 1] != '\n');
  row->end = at;
}

void csv_take(CsvReader *reader, size_t end) {
  TextBuffer *held = &reader->held;
  for (; reader->taken < end; reader->taken++) reader->lines_taken += held->bytes[reader->taken] == '\n';
  if (end <= held->length / 2) return;
  memmove(held->bytes, held->bytes + end, held->length - end);
  buffer_cut(held, held->length - end);
  reader->taken = 0;
}

LineResult csv_take_line(CsvReader *reader, bool wait, const char **line, size_t *length) {
  LineResult result = LINE_READ;
  if (reader->taken < reader->held.length) {
    *line = reader->held.bytes + reader->taken;
    *length = (size_t)((const char *)memchr(*line, '\n', reader->held.length - reader->taken) - *line);
    reader->taken += *length + 1;
  } else {
    result = input_line(&reader->input, wait, line, length);
  }
  reader->lines_taken += result == LINE_READ;
  return result;
}
