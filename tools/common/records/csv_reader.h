// Splits a file into rows of cells, as RFC 4180 has them, with any separator.
#pragma once

#include "tools/common/input.h"
#include "tools/common/records/columns.h"

enum {
  NO_SEPARATOR = '\n',       // in a table of one column
  MAX_HELD_BYTES = 1 << 24,  // the furthest that it reads ahead, as for a closing quote
};

// Start from {.input = ...}.
typedef struct {
  InputFile input;
  TextBuffer held;     // lines that were read ahead, each with an LF
  size_t taken;        // of `held`
  size_t lines_taken;  // of the file
} CsvReader;

typedef struct {
  TextList cells;    // without the quotes around them, or else without the spaces
  size_t end;        // in `held`, past its last line
  bool stray_quote;  // a cell starts with a quote that does not enclose it, and that is therefore kept
  bool trimmed;      // a cell lost spaces
} CsvRow;

// Makes sure that a line starts at `at` in `held`, if the file has one.
LineResult csv_hold(CsvReader *reader, size_t at, bool wait);

// Reads the row whose first line is held at `at`, and holds its further lines.
void csv_split(CsvReader *reader, size_t at, char separator, CsvRow *row);

// Takes the lines before `end`. Offsets into `held` may change.
void csv_take(CsvReader *reader, size_t end);

// Takes the next line, whether it is held or not, as input_line does.
LineResult csv_take_line(CsvReader *reader, bool wait, const char **line, size_t *length);
