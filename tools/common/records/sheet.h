// A table as people keep it in a spreadsheet: finds its header, and turns its rows into records.
#pragma once

#include "tools/common/records/csv_reader.h"
#include "tools/common/records/record.h"

// Start from {.reader.input = ...}.
typedef struct {
  CsvReader reader;
  CsvRow header, row;
  char separator;
  TextList names, keys;  // of the columns: distinct, and also escaped for JSON
  size_t named_columns;  // any after these have no name, and show only where they hold something
  size_t text_column;
  unsigned noted;  // a bit for each notice that was given
} Sheet;

// Takes the lines up to the header, which is the first row that has `column`. If that is absent and
// `is_optional`, this gives a notice, takes nothing and returns false. No column keeps the name of one of the
// `results`, which end with NULL.
bool sheet_open(Sheet *sheet, const char *column, bool is_optional, const char *const *results);
void sheet_close(Sheet *sheet);

// Whether a column other than the text's has that name, in any letter case.
bool sheet_has_other(const Sheet *sheet, const char *name);

// Fills the record from the next row that is not empty, which starts on the file's line `line`.
LineResult sheet_read(Sheet *sheet, bool wait, Record *record, size_t *line);

// Whether a first line has tabs, or is a header with that column.
bool looks_like_table(const char *line, size_t length, const char *column);
