// `score`'s results as CSV that a spreadsheet opens with its text as text and its numbers as numbers.
#pragma once

#include "tools/cli/score/line_job.h"
#include "tools/common/records/columns.h"

// Set the first fields, and add any columns that are known beforehand.
typedef struct {
  const JobRules *rules;
  bool to_terminal;
  size_t text_column;  // of a table, whose other cells may be numbers
  TextList columns;    // the items', as their records name them
  bool has_pairs, started, noted_loss;
  TextList cells;                 // of the item at hand, as written
  TextBuffer key, value, number;  // scratch
} CsvWriter;

// The names of the result's columns, ending with NULL.
const char *const *csv_result_names(bool per_word);

// Writes the header, unless that was done. It has a column for each field of the first `jobs`.
void csv_start(CsvWriter *writer, TextBuffer *out, LineJob *const *jobs, size_t count);
void csv_add_result(CsvWriter *writer, TextBuffer *out, const LineJob *job);
void csv_writer_free(CsvWriter *writer);
