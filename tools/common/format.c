#include "tools/common/format.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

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

Phrase phrase(const char *format, ...) {
  Phrase result;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(result.text, sizeof result.text, format, arguments);
  va_end(arguments);
  return result;
}

Phrase figure_count(int64_t count) {
  if (count > -1000 && count < 1000) return phrase("%d", (int)count);
  return phrase("%s,%03d", figure_count(count / 1000).text, abs((int)(count % 1000)));
}

Phrase figure_rate(double rate) {
  if (!isfinite(rate)) return phrase("-");
  return rate >= 99.95 ? figure_count(llround(rate)) : phrase("%.*f", rate < 9.995 ? 2 : 1, rate);
}

Phrase figure_bytes(double bytes) {
  if (bytes >= 1e9) return phrase("%.2f GB", bytes / 1e9);
  return bytes >= 1e6 ? phrase("%.1f MB", bytes / 1e6) : phrase("%.1f kB", bytes / 1e3);
}
