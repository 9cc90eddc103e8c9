// One item of a file of records: a plain line, a table's row, or a JSON object, whose fields pass through as
// written.
#pragma once

#include "tools/common/format.h"

typedef struct {
  TextBuffer text;   // what the model gets
  TextBuffer json;   // the output so far: an open object that holds the input's fields
  TextBuffer error;  // why the record cannot be used; empty if it can
} Record;

// The line becomes the text, and the field `name`.
void record_from_text(Record *record, const char *name, const char *line, size_t length);

// A field to look for. Of two with one name the last counts.
typedef struct {
  const char *name;
  const char *value, *end;  // in the line, as checked JSON; NULL if the field is absent
} WantedField;

// What becomes of a field that has the name of a result.
typedef struct {
  const char *const *names;  // end with NULL
  bool renames;              // to input_NAME; otherwise it is dropped
  unsigned met;              // gets a bit for each of the names that a field has
} ResultNames;

// Copies an object's fields into `json`, and finds the `wanted`, which end with {0}. `results` may be NULL.
bool record_from_json(Record *record, const char *line, size_t length, WantedField *wanted,
                      ResultNames *results);

// Adds the characters of a field that is present to `text`.
bool record_add_string(Record *record, const WantedField *field);

bool record_has_field(const Record *record, const char *name);

// Takes the fields of that name out of `json`. This uses up `text`.
void record_drop_field(Record *record, const char *name);

void record_free(Record *record);
