#include "tools/common/format.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

#include "engine/base/utf8.h"

void add_visible(TextBuffer *text, const char *bytes, size_t count) {
  static const char *const escapes[] = {['\t'] = "\\t", ['\n'] = "\\n", ['\r'] = "\\r"};
  buffer_put(text, "");
  for (size_t at = 0, length = 0; at < count; at += length) {
    int32_t code = 0;
    length = utf8_next(bytes + at, count - at, &code);
    if (code == '\t' || code == '\n' || code == '\r') {
      buffer_put(text, escapes[code]);
    } else if (code < ' ' || (code >= 0x7F && code < 0xA0)) {
      for (size_t i = at; i < at + length; i++) buffer_format(text, "\\x%02X", (unsigned char)bytes[i]);
    } else {
      buffer_add(text, bytes + at, length);
    }
  }
}

size_t space_length(const char *bytes, size_t count) {
  int32_t code = 0;
  const size_t length = count ? utf8_next(bytes, count, &code) : 0;
  if (code == ' ' || (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F) || code == 0x85) {
    return length;
  }
  if (code < 0xA0) return 0;
  const utf8proc_category_t kind = utf8proc_category(code);
  return kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP ? length : 0;
}

Phrase phrase(const char *format, ...) {
  Phrase result;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(result.text, sizeof result.text, format, arguments);
  va_end(arguments);
  return result;
}

Figure figure_count(int64_t count) {
  char digits[24];
  Figure figure = {0};
  const int length = snprintf(digits, sizeof digits, "%lld", (long long)count);
  for (int at = 0, end = 0; at < length; at++) {
    if (at > (count < 0) && (length - at) % 3 == 0) figure.text[end++] = ',';
    figure.text[end++] = digits[at];
  }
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
