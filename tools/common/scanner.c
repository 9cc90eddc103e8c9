#include "tools/common/scanner.h"

#include <ctype.h>
#include <string.h>

#include "engine/base/json_writer.h"
#include "engine/base/utf8.h"

static bool refuse(Scanner *scanner, const char *problem) {
  scanner->problem = scanner->at < scanner->end ? problem : "the object does not end on its line";
  return false;
}

static bool take(Scanner *scanner, const char *word) {
  const size_t length = strlen(word);
  if ((size_t)(scanner->end - scanner->at) < length || memcmp(scanner->at, word, length) != 0) return false;
  scanner->at += length;
  return true;
}

int scanner_peek(Scanner *scanner) {
  for (; scanner->at < scanner->end; scanner->at++) {
    const unsigned char next = *scanner->at;
    if (next != ' ' && next != '\t' && next != '\r') return next;
  }
  return -1;
}

bool scanner_mark(Scanner *scanner, char mark, const char *problem) {
  if (scanner_peek(scanner) != mark) return problem && refuse(scanner, problem);
  scanner->at++;
  return true;
}

// \uXXXX, or -1 with nothing taken.
static int32_t take_unit(Scanner *scanner) {
  if (scanner->end - scanner->at < 6 || memcmp(scanner->at, "\\u", 2) != 0) return -1;
  int32_t unit = 0;
  for (int i = 2; i < 6; i++) {
    const int digit = tolower((unsigned char)scanner->at[i]);
    if (!isxdigit(digit)) return -1;
    unit = 16 * unit + (isdigit(digit) ? digit - '0' : digit - 'a' + 10);
  }
  scanner->at += 6;
  return unit;
}

// The character that an escape stands for, or -1.
static int32_t take_escape(Scanner *scanner) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter =
      scanner->end - scanner->at > 1 ? memchr(letters, scanner->at[1], sizeof letters - 1) : NULL;
  if (letter) {
    scanner->at += 2;
    return (unsigned char)meanings[letter - letters];
  }
  const int32_t high = take_unit(scanner);
  Scanner ahead = *scanner;
  const int32_t low = high >= 0xD800 && high < 0xDC00 ? take_unit(&ahead) : -1;
  if (low < 0xDC00 || low >= 0xE000) return high;
  *scanner = ahead;
  return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

bool scanner_string(Scanner *scanner, TextBuffer *decoded) {
  if (!scanner_mark(scanner, '"', "expected a string in double quotes")) return false;
  while (true) {
    const char *start = scanner->at, *at = start;
    while (at < scanner->end && (unsigned char)*at >= ' ' && *at != '"' && *at != '\\') at++;
    if (decoded) buffer_add(decoded, start, (size_t)(at - start));
    scanner->at = at;
    if (take(scanner, "\"")) return true;
    if (at == scanner->end || *at != '\\')
      return refuse(scanner, "a tab or other control character must be escaped");
    const int32_t code = take_escape(scanner);
    if (code < 0) return refuse(scanner, "an unknown escape; a backslash is written twice");
    char bytes[UTF8_MAX_BYTES];
    if (decoded) buffer_add(decoded, bytes, utf8_encode(bytes, (uint32_t)code));
  }
}

static bool take_digits(Scanner *scanner) {
  const char *start = scanner->at;
  while (scanner->at < scanner->end && isdigit((unsigned char)*scanner->at)) scanner->at++;
  return scanner->at > start;
}

static bool scanner_number(Scanner *scanner) {
  take(scanner, "-");
  if (take(scanner, "Infinity")) return true;
  if (!take(scanner, "0") && !take_digits(scanner)) return refuse(scanner, "expected a value");
  if (take(scanner, ".") && !take_digits(scanner)) return refuse(scanner, "expected a digit");
  if (!take(scanner, "e") && !take(scanner, "E")) return true;
  if (!take(scanner, "+")) take(scanner, "-");
  return take_digits(scanner) || refuse(scanner, "expected a digit");
}

static bool scanner_items(Scanner *scanner, char closing, int depth) {
  if (depth > MAX_JSON_DEPTH) return refuse(scanner, "nested too deep");
  if (scanner_mark(scanner, closing, NULL)) return true;
  do {
    const bool named =
        closing != '}' || (scanner_string(scanner, NULL) && scanner_mark(scanner, ':', "expected a colon"));
    if (!named || !scanner_value(scanner, depth)) return false;
  } while (scanner_mark(scanner, ',', NULL));
  return scanner_mark(scanner, closing, "expected a comma or a closing bracket");
}

bool scanner_value(Scanner *scanner, int depth) {
  if (scanner_peek(scanner) == '"') return scanner_string(scanner, NULL);
  if (take(scanner, "{")) return scanner_items(scanner, '}', depth + 1);
  if (take(scanner, "[")) return scanner_items(scanner, ']', depth + 1);
  return take(scanner, "true") || take(scanner, "false") || take(scanner, "null") || take(scanner, "NaN") ||
         scanner_number(scanner);
}

void json_put_copy(TextBuffer *json, const char *key, const char *value, size_t count) {
  json_put_raw(json, key, "", 0);
  size_t copied = 0;
  for (size_t at = 0; at < count;) {
    int32_t code = (unsigned char)value[at];
    const size_t length = code < 0x80 ? 1 : utf8_next(value + at, count - at, &code);
    if ((code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029) {  // these stand only in strings
      buffer_add(json, value + copied, at - copied);
      buffer_format(json, "\\u%04x", (unsigned)code);
      copied = at + length;
    }
    at += length;
  }
  buffer_add(json, value + copied, count - copied);
}
