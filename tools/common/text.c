#include "tools/common/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "tools/common/terminal.h"

void *new_items(size_t count, size_t item_bytes) {
  void *items = calloc(count ? count : 1, item_bytes);
  if (!items) fail_out_of_memory();
  return items;
}

char *text_reserve(Text *text, size_t count) {
  if (!text->bytes || text->capacity - text->length <= count) {
    if (count > SIZE_MAX / 4 - text->length) fail_out_of_memory();
    text->capacity = 2 * text->length + count + 128;
    char *bytes = realloc(text->bytes, text->capacity);
    if (!bytes) fail_out_of_memory();
    text->bytes = bytes;
  }
  return text->bytes + text->length;
}

void text_cut(Text *text, size_t length) {
  text->length = length;
  *text_reserve(text, 0) = '\0';
}

void text_add(Text *text, const char *bytes, size_t count) {
  char *end = text_reserve(text, count);
  if (count) memcpy(end, bytes, count);
  end[count] = '\0';
  text->length += count;
}

void text_put(Text *text, const char *string) { text_add(text, string, strlen(string)); }

void text_format(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *string = NULL;
  const int length = vasprintf(&string, format, arguments);
  va_end(arguments);
  if (length < 0) fail_out_of_memory();
  text_add(text, string, (size_t)length);
  free(string);
}

void text_free(Text *text) {
  free(text->bytes);
  *text = (Text){0};
}

// Returns the character's length. A byte that starts no character has length 1 and the code -1.
static size_t next_character(int32_t *code, const char *bytes, size_t count) {
  *code = (unsigned char)bytes[0];
  if (*code < 0x80) return 1;
  const utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)bytes, (utf8proc_ssize_t)count, code);
  if (length > 0) return (size_t)length;
  *code = -1;
  return 1;
}

static bool is_control(int32_t code) { return (code >= 0 && code < 0x20) || (code >= 0x7F && code < 0xA0); }

static const char *short_escape(int32_t code) {
  return code == '\n' ? "\\n" : code == '\t' ? "\\t" : code == '\r' ? "\\r" : NULL;
}

void text_add_visible(Text *text, const char *bytes, size_t count) {
  text_put(text, "");
  for (size_t at = 0, length = 0; at < count; at += length) {
    int32_t code = 0;
    length = next_character(&code, bytes + at, count - at);
    if (short_escape(code)) {
      text_put(text, short_escape(code));
    } else if (code < 0 || is_control(code)) {
      for (size_t i = at; i < at + length; i++) text_format(text, "\\x%02X", (unsigned char)bytes[i]);
    } else {
      text_add(text, bytes + at, length);
    }
  }
}

size_t valid_utf8(const char *bytes, size_t count) {
  for (size_t at = 0; at < count;) {
    int32_t code = 0;
    const size_t length = next_character(&code, bytes + at, count - at);
    if (code < 0) return at;
    at += length;
  }
  return count;
}

size_t space_length(const char *bytes, size_t count) {
  int32_t code = 0;
  const size_t length = count ? next_character(&code, bytes, count) : 0;
  if (code == ' ' || (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F) || code == 0x85) {
    return length;
  }
  if (code < 0xA0) return 0;
  const utf8proc_category_t kind = utf8proc_category(code);
  return kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP ? length : 0;
}

// Writes the digits so that they stop before `end`, and returns their start.
static char *write_digits(char *end, int64_t value, bool grouped) {
  uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
  for (int place = 0; rest || !place; place++, rest /= 10) {
    if (grouped && place && place % 3 == 0) *--end = ',';
    *--end = (char)('0' + rest % 10);
  }
  if (value < 0) *--end = '-';
  return end;
}

Figure figure_count(int64_t count) {
  char digits[32] = {0};
  Figure figure;
  snprintf(figure.text, sizeof figure.text, "%s", write_digits(digits + 31, count, true));
  return figure;
}

Figure figure_rate(double rate) {
  if (!isfinite(rate)) return (Figure){"-"};
  if (rate >= 99.95) return figure_count(llround(rate));
  Figure figure;
  snprintf(figure.text, sizeof figure.text, "%.*f", rate < 9.995 ? 2 : 1, rate);
  return figure;
}

Figure figure_bytes(double bytes) {
  const double unit = bytes >= 1e9 ? 1e9 : bytes >= 1e6 ? 1e6 : 1e3;
  const char *name = bytes >= 1e9 ? "GB" : bytes >= 1e6 ? "MB" : "kB";
  Figure figure;
  snprintf(figure.text, sizeof figure.text, "%.*f %s", bytes >= 1e9 ? 2 : 1, bytes / unit, name);
  return figure;
}

void emit_raw(Text *json, const char *key, const char *value, size_t count) {
  const int last = json->length ? json->bytes[json->length - 1] : '\n';
  if (last != '{' && last != '[' && last != '\n') text_add(json, ", ", 2);
  if (key) {
    text_add(json, "\"", 1);
    text_put(json, key);
    text_add(json, "\": ", 3);
  }
  text_add(json, value, count);
}

void emit_open(Text *json, const char *key, char bracket) { emit_raw(json, key, &bracket, 1); }
void emit_close(Text *json, char bracket) { text_add(json, &bracket, 1); }

void emit_bytes(Text *json, const char *key, const char *bytes, size_t count) {
  emit_raw(json, key, "\"", 1);
  size_t copied = 0;
  for (size_t at = 0, length = 0; at < count; at += length) {
    int32_t code = 0;
    length = next_character(&code, bytes + at, count - at);
    // Some readers of JSON Lines also break lines at U+2028 and U+2029.
    const bool plain = code >= 0 && !is_control(code) && code != 0x2028 && code != 0x2029;
    if (plain && code != '"' && code != '\\') continue;
    text_add(json, bytes + copied, at - copied);
    copied = at + length;
    if (plain || short_escape(code)) {
      text_put(json, code == '"' ? "\\\"" : code == '\\' ? "\\\\" : short_escape(code));
    } else {
      text_format(json, "\\u%04x", code < 0 ? 0xFFFDU : (unsigned)code);
    }
  }
  if (copied < count) text_add(json, bytes + copied, count - copied);
  text_add(json, "\"", 1);
}

void emit_string(Text *json, const char *key, const char *string) {
  emit_bytes(json, key, string, strlen(string));
}

void emit_bool(Text *json, const char *key, bool value) {
  emit_raw(json, key, value ? "true" : "false", value ? 4 : 5);
}

void emit_integer(Text *json, const char *key, int64_t value) {
  char digits[24];
  const char *start = write_digits(digits + sizeof digits, value, false);
  emit_raw(json, key, start, (size_t)(digits + sizeof digits - start));
}

// Nine digits tell any two floats apart. The usual sizes avoid printf, which is slow enough to hold up score.
void emit_number(Text *json, const char *key, double value) {
  char digits[32] = "null";
  if (!(fabs(value) >= 1e-4 && fabs(value) < 1e8)) {
    if (isfinite(value)) snprintf(digits, sizeof digits, "%.9g", value);
    emit_raw(json, key, digits, strlen(digits));
    return;
  }
  int64_t unit = 10;
  while (fabs(value) * (double)unit < 1e8) unit *= 10;
  const int64_t scaled = llround(fabs(value) * (double)unit);
  char *end = digits + sizeof digits;
  char *point =
      write_digits(end, unit + scaled % unit, false);  // its leading 1 keeps the zeros after the point
  *point = '.';
  char *start = write_digits(point, scaled / unit, false);
  if (value < 0) *--start = '-';
  while (end > point + 2 && end[-1] == '0') end--;
  emit_raw(json, key, start, (size_t)(end - start));
}

void emit_ids(Text *json, const char *key, const int32_t *ids, size_t count) {
  emit_open(json, key, '[');
  for (size_t i = 0; i < count; i++) emit_integer(json, NULL, ids[i]);
  emit_close(json, ']');
}
