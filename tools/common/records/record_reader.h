// Reads the file of records that a command's --file, --format and --column describe, one record at a time.
#pragma once

#include "tools/common/arguments.h"
#include "tools/common/records/sheet.h"

// Rows for a command's own flags, beside its own for "column".
// clang-format off
#define RECORD_FLAGS \
  {"file", STRING("FILE"), "", "The records, in UTF-8 or in UTF-16 with a byte-order mark; - is stdin."}, \
  {"format", ONE_OF("auto, text, jsonl, csv, tsv"), "auto", \
   "Plain lines, JSON Lines, or a table whose header shows its separator; auto goes by the file's name."}
// clang-format on

// Set the first three fields.
typedef struct {
  const char *column;          // the usual name of the text; --column replaces it
  bool column_is_optional;     // a table without the usual column is then read as plain lines
  const char *const *results;  // the fields that the command adds, ending with NULL
  FileFormat format;
  Sheet sheet;  // whose reader also gives the lines of a file that is no table
  InputFile *input;
  bool checks_format;
} RecordReader;

// Open it before the model, so that a wrong column shows at once. It cannot be moved afterwards.
void records_open(RecordReader *reader, const Arguments *arguments);
void records_close(RecordReader *reader);

// A line that is not blank, valid until the next call. A table's row has only its number.
typedef struct {
  size_t number;  // from 1
  const char *bytes;
  size_t length;
} RecordLine;

// Fills `record` from a table's row. Any other line is left to record_from_text or record_from_json, which
// may run on another thread.
LineResult records_next(RecordReader *reader, bool wait, Record *record, RecordLine *line);
