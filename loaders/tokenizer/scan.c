#include "loaders/tokenizer/scan.h"

#include "engine/base/utf8.h"

// Reads the four digits after \u.
static bool take_code_unit(JsonScanner *scanner, uint32_t *unit) {
  if (scanner->end - scanner->at < 4) return false;
  *unit = 0;
  for (int i = 0; i < 4; i++) {
    const char c = *scanner->at++;
    const int letter = (c | 0x20) - 'a';
    if ((c < '0' || c > '9') && (letter < 0 || letter > 5)) return false;
    *unit = *unit * 16 + (uint32_t)(c <= '9' ? c - '0' : 10 + letter);
  }
  return true;
}

// Reads what follows a backslash. Half a surrogate pair is no character.
static bool take_escape(JsonScanner *scanner, uint32_t *point) {
  static const char names[8] = "\"\\/bfnrt", values[8] = "\"\\/\b\f\n\r\t";
  if (scanner->at == scanner->end) return false;
  const char name = *scanner->at++;
  if (name != 'u') {
    const char *found = memchr(names, name, sizeof names);
    if (found) *point = (uint32_t)values[found - names];
    return found != NULL;
  }
  if (!take_code_unit(scanner, point)) return false;
  if (*point < 0xD800 || *point > 0xDFFF) return true;
  if (*point >= 0xDC00 || scanner->end - scanner->at < 2 || memcmp(scanner->at, "\\u", 2) != 0) return false;
  scanner->at += 2;
  uint32_t low = 0;
  if (!take_code_unit(scanner, &low) || low < 0xDC00 || low > 0xDFFF) return false;
  *point = 0x10000 + ((*point - 0xD800) << 10) + (low - 0xDC00);
  return true;
}

bool scan_string(JsonScanner *scanner, TextBuffer *out) {
  if (!scan_mark(scanner, '"')) return false;
  for (;;) {
    const char *at = scanner->at, *end = scanner->end;
    char *to = out->bytes + out->length;
    while (at < end && *at != '"' && *at != '\\' && (uint8_t)*at >= ' ') *to++ = *at++;
    out->length = (size_t)(to - out->bytes);
    scanner->at = at + (at < end);
    if (at < end && *at == '"') return true;
    uint32_t point = 0;
    if (at == end || *at != '\\' || !take_escape(scanner, &point)) return false;
    out->length += utf8_encode(to, point);
  }
}

bool scan_integer(JsonScanner *scanner, int32_t max, int32_t *value) {
  scan_end(scanner);
  const char *start = scanner->at, *at = start;
  int64_t sum = 0;
  for (; at < scanner->end && *at >= '0' && *at <= '9' && sum <= max; at++) sum = sum * 10 + (*at - '0');
  const bool has_fraction = at < scanner->end && (*at == '.' || *at == 'e' || *at == 'E');
  scanner->at = at;
  *value = (int32_t)(sum <= max ? sum : 0);
  return at > start && sum <= max && !has_fraction;
}

// Where the string whose contents start at `at` is closed, or the text's length.
static size_t closing_quote(Text text, size_t at) {
  for (; at < text.length && text.bytes[at] != '"'; at++)
    at += text.bytes[at] == '\\' && at + 1 < text.length;
  return at;
}

void scan_find_members(Text text, const char *parent, const char *const *keys, Text *values, size_t count) {
  memset(values, 0, count * sizeof *values);
  Text key = {"", 0}, member = key;  // the latest string, and the key of the open container at depth 3
  size_t depth = 0, member_start = 0;
  bool in_parent = false;
  for (size_t at = 0; at < text.length; at++) {
    const char c = text.bytes[at];
    if (c == '"') {
      const size_t end = closing_quote(text, at + 1);
      key = text_slice(text, at + 1, end);
      at = end;
    } else if (c == '{' || c == '[') {
      if (++depth == 2) in_parent = text_equal(key, text_of(parent));
      if (depth == 3) member = key;
      if (depth == 3) member_start = at;
    } else if ((c == '}' || c == ']') && depth > 0 && depth-- == 3 && in_parent) {
      for (size_t i = 0; i < count; i++) {
        if (text_equal(member, text_of(keys[i]))) values[i] = text_slice(text, member_start, at + 1);
      }
    }
  }
}
