// One item of `score`'s input: a plain line, a table's row, or a JSON object, whose fields pass through as
// written.
#pragma once

#include "tools/common/format.h"

typedef struct {
  TextBuffer text;  // what is scored; for a pair, the context and then the continuation
  bool is_pair;
  bool has_idle_context;  // beside a text, where it only passes through
  size_t typed_context_bytes;
  size_t context_bytes;  // of a pair, without the white space at the context's end
  TextBuffer json;       // the output so far: an open object that holds the input's fields
  TextBuffer error;      // why the line cannot be scored; empty if it can
} Record;

void record_from_text(Record *record, const char *line, size_t length);

// `column` names the field to score, or is NULL. Fields named in `replaced`, which ends with NULL, do not
// pass through.
void record_from_json(Record *record, const char *line, size_t length, const char *column,
                      const char *const *replaced);

// Takes the fields of that name out of `json`. This uses up `text`.
void record_drop_field(Record *record, const char *name);

void record_free(Record *record);
