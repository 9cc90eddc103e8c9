// The few JSON tokens that the large tables are made of, read from valid UTF-8. Each function first skips
// white space, and returns false if something else comes next.
#pragma once

#include <stdint.h>

#include "loaders/tokenizer/text.h"

typedef struct {
  const char *at, *end;
} JsonScanner;

static inline JsonScanner scanner_of(Text text) {
  return (JsonScanner){text.bytes, text.bytes + text.length};
}

static inline bool scan_end(JsonScanner *scanner) {
  const char *at = scanner->at;
  while (at < scanner->end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
  scanner->at = at;
  return at == scanner->end;
}

static inline bool scan_mark(JsonScanner *scanner, char mark) {
  if (scan_end(scanner) || *scanner->at != mark) return false;
  scanner->at++;
  return true;
}

// Appends a string's value to a buffer that has room for the rest of the text.
bool scan_string(JsonScanner *scanner, TextBuffer *out);

// Digits alone, up to `max`.
bool scan_integer(JsonScanner *scanner, int32_t max, int32_t *value);

// Finds root.PARENT.KEY for each key, where that is an object or a list, without checking the syntax.
void scan_find_members(Text text, const char *parent, const char *const *keys, Text *values, size_t count);
