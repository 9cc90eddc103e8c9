#include "engine/base/json_writer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/utf8.h"

void json_put_raw(TextBuffer *json, const char *key, const char *value, size_t count) {
  const int last = json->length ? json->bytes[json->length - 1] : '\n';
  if (last != '{' && last != '[' && last != '\n') buffer_add(json, ", ", 2);
  if (key) {
    buffer_add(json, "\"", 1);
    buffer_put(json, key);
    buffer_add(json, "\": ", 3);
  }
  buffer_add(json, value, count);
}

void json_begin(TextBuffer *json, const char *key, char bracket) { json_put_raw(json, key, &bracket, 1); }
void json_end(TextBuffer *json, char bracket) { buffer_add(json, &bracket, 1); }

static void put_quoted(TextBuffer *json, const char *key, const char *bytes, size_t count, bool for_api) {
  static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
  json_put_raw(json, key, "\"", 1);
  size_t copied = 0;
  for (size_t at = 0, length = 0; at < count; at += length) {
    int32_t code = 0;
    length = utf8_next(bytes + at, count - at, &code);
    const bool demanded = code < ' ' || code == '"' || code == '\\';
    // Some readers of JSON Lines also break lines at U+2028 and U+2029.
    const bool prudent = (code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029;
    if (!demanded && (for_api || !prudent)) continue;
    buffer_add(json, bytes + copied, at - copied);
    copied = at + length;
    const char *known = for_api ? NULL : memchr(special, bytes[at], sizeof special - 1);
    if (known) {
      buffer_add(json, (const char[]){'\\', letters[known - special]}, 2);
    } else {
      buffer_format(json, "\\u%04x", code < 0 ? 0xFFFDU : (unsigned)code);
    }
  }
  if (copied < count) buffer_add(json, bytes + copied, count - copied);
  buffer_add(json, "\"", 1);
}

void json_put_bytes(TextBuffer *json, const char *key, const char *bytes, size_t count) {
  put_quoted(json, key, bytes, count, false);
}

void json_put_string(TextBuffer *json, const char *key, const char *string) {
  put_quoted(json, key, string, strlen(string), false);
}

void json_put_api_string(TextBuffer *json, const char *key, const char *string) {
  put_quoted(json, key, string, strlen(string), true);
}

void json_put_bool(TextBuffer *json, const char *key, bool value) {
  json_put_raw(json, key, value ? "true" : "false", value ? 4 : 5);
}

// Writes the digits so that they stop before `end`, and returns their start.
static char *write_digits(char *end, int64_t value) {
  uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
  do {
    *--end = (char)('0' + rest % 10);
    rest /= 10;
  } while (rest);
  if (value < 0) *--end = '-';
  return end;
}

void json_put_integer(TextBuffer *json, const char *key, int64_t value) {
  char digits[24];
  const char *start = write_digits(digits + sizeof digits, value);
  json_put_raw(json, key, start, (size_t)(digits + sizeof digits - start));
}

// Nine digits tell any two floats apart. The usual sizes avoid printf, which is slow enough to hold up score.
void json_put_number(TextBuffer *json, const char *key, double value) {
  char digits[32] = "null";
  if (!(fabs(value) >= 1e-4 && fabs(value) < 1e8)) {
    if (isfinite(value)) snprintf(digits, sizeof digits, "%.9g", value);
    json_put_raw(json, key, digits, strlen(digits));
    return;
  }
  int64_t unit = 10;
  while (fabs(value) * (double)unit < 1e8) unit *= 10;
  const int64_t scaled = llround(fabs(value) * (double)unit);
  char *end = digits + sizeof digits;
  char *point = write_digits(end, unit + scaled % unit);  // its leading 1 keeps the zeros after the point
  *point = '.';
  char *start = write_digits(point, scaled / unit);
  if (value < 0) *--start = '-';
  while (end > point + 2 && end[-1] == '0') end--;
  json_put_raw(json, key, start, (size_t)(end - start));
}

void json_put_ids(TextBuffer *json, const char *key, const int32_t *ids, size_t count) {
  json_begin(json, key, '[');
  for (size_t i = 0; i < count; i++) json_put_integer(json, NULL, ids[i]);
  json_end(json, ']');
}
