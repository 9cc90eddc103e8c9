#include "tools/common/records/record_reader.h"

#include <string.h>
#include <unistd.h>

#include "tools/common/terminal.h"

static FileFormat choose_format(const char *format, const char *file, const char *column) {
  if (!strcmp(format, "text")) return FORMAT_TEXT;
  if (!strcmp(format, "jsonl")) return FORMAT_JSON_LINES;
  if (strcmp(format, "auto") != 0) return FORMAT_TABLE;
  return column && format_by_name(file) == FORMAT_TEXT ? FORMAT_TABLE : format_by_name(file);
}

void records_open(RecordReader *reader, const Arguments *arguments) {
  const char *file = argument(arguments, "file"), *column = argument(arguments, "column");
  const char *format = argument(arguments, "format") ? argument(arguments, "format") : "auto";
  reader->format = choose_format(format, file, column);
  if (column && !*column) fail_usage("--column needs a name");
  if (column && reader->format == FORMAT_TEXT)
    fail_usage("--format text has no columns; leave it out, or --column");
  if (!file && isatty(STDIN_FILENO))
    fail_usage("%s needs text: give -f FILE, or pipe it in", arguments->command->name);
  if (column) reader->column = column;
  reader->sheet.reader.input = input_open(file);
  reader->input = &reader->sheet.reader.input;
  refuse_own_output(reader->input);
  reader->checks_format = reader->format == FORMAT_TEXT && strcmp(format, "text") != 0;
  if (reader->format == FORMAT_TABLE &&
      !sheet_open(&reader->sheet, reader->column, reader->column_is_optional && !column, reader->results))
    reader->format = FORMAT_TEXT;
}

void records_close(RecordReader *reader) { sheet_close(&reader->sheet); }

static void note_other_format(const RecordReader *reader, const RecordLine *line) {
  const char *file = reader->input->name;
  if (starts_like_json(line->bytes, line->length)) {
    note("%s looks like JSON Lines, but is read as plain lines; pass --format jsonl", file);
  } else if (looks_like_table(line->bytes, line->length, reader->column)) {
    note("%s looks like a table, but is read as plain lines; pass --format csv or --column NAME", file);
  }
}

LineResult records_next(RecordReader *reader, bool wait, Record *record, RecordLine *line) {
  *line = (RecordLine){.bytes = ""};
  if (reader->format == FORMAT_TABLE) return sheet_read(&reader->sheet, wait, record, &line->number);
  do {
    const LineResult result = csv_take_line(&reader->sheet.reader, wait, &line->bytes, &line->length);
    if (result != LINE_READ) return result;
  } while (is_blank(line->bytes, line->length));
  if (reader->checks_format) note_other_format(reader, line);
  reader->checks_format = false;
  line->number = reader->sheet.reader.lines_taken;
  return LINE_READ;
}
