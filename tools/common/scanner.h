// Checks JSON in place, so that a record's fields can be copied as they were written. json-c will not do
// for that: it takes 01 and 1. for numbers, misreads some surrogate pairs, and is several times slower.
// As in Python, which writes them, NaN and Infinity are values.
#pragma once

#include "tools/common/format.h"

enum { MAX_JSON_DEPTH = 64 };

// Each function skips white space first. On failure it returns false, with `at` where the problem is.
typedef struct {
  const char *at, *end;  // valid UTF-8
  const char *problem;
} Scanner;

// The next character, which is not taken, or -1 at the end.
int scanner_peek(Scanner *scanner);

// Takes `mark` if it is next. That it is not is no problem unless `problem` says so.
bool scanner_mark(Scanner *scanner, char mark, const char *problem);

// Adds the string's characters to `decoded`, unless that is NULL. Half a surrogate pair gives invalid UTF-8.
bool scanner_string(Scanner *scanner, TextBuffer *decoded);

// `depth` counts the objects and arrays around the value.
bool scanner_value(Scanner *scanner, int depth);

// Adds valid JSON as it was written, but with escapes for what a terminal or a reader of lines would act on.
void json_put_copy(TextBuffer *json, const char *key, const char *value, size_t count);
