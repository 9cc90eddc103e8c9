#include "engine/grammar/spelling.h"

#include <stdio.h>
#include <string.h>

// The characters that have a short escape, and its letter.
static const char ESCAPED[] = "\"\\\b\f\n\r\t/", ESCAPE_LETTERS[] = "\"\\bfnrt/";

// Code points that are all written as one prefix and as many digits.
typedef struct {
  int low, high;
  int digits;
  int lead;  // in UTF-8, the marks of the first byte; or HEX
} Span;
enum { HEX = -1 };

static Expression spell_digit(Expressions *all, int low, int high, int lead) {
  if (lead != HEX) return expression_bytes(all, lead + low, lead + high);
  const int first = max_int(low, 10) - 10, last = high - 10;
  const Expression lower = expression_bytes(all, 'a' + first, 'a' + last);
  const Expression letters = expression_or(all, lower, expression_bytes(all, 'A' + first, 'A' + last));
  return expression_or(all, letters, expression_bytes(all, '0' + low, '0' + min_int(high, 9)));
}

// Splits the span until its first digits all take the same later ones.
static Expression spell_span(Expressions *all, Span span) {
  if (span.low > span.high) return NOTHING;
  if (span.digits == 0) return EMPTY;
  const int unit = 1 << (span.lead == HEX ? 4 : 6) * (span.digits - 1);
  const int first = span.low / unit, last = span.high / unit;
  if (first < last && (span.low % unit != 0 || span.high % unit != unit - 1)) {
    const int cut = (span.low % unit != 0 ? first + 1 : last) * unit;
    const Expression below = spell_span(all, (Span){span.low, cut - 1, span.digits, span.lead});
    return expression_or(all, below, spell_span(all, (Span){cut, span.high, span.digits, span.lead}));
  }
  const Span rest = {span.low % unit, span.high % unit, span.digits - 1, span.lead == HEX ? HEX : 0x80};
  const Expression later = spell_span(all, rest);
  return expression_then(all, spell_digit(all, first, last, span.lead), later);
}

static Expression spell_within(Expressions *all, const Span *spans, size_t count, int low, int high) {
  Expression any = NOTHING;
  for (size_t i = 0; i < count; i++) {
    const Span span = {max_int(low, spans[i].low), min_int(high, spans[i].high), spans[i].digits,
                       spans[i].lead};
    any = expression_or(all, any, spell_span(all, span));
  }
  return any;
}

Expression spell_in_utf8(Expressions *all, int low, int high) {
  static const Span spans[] = {{0, 0x7F, 1, 0},
                               {0x80, 0x7FF, 2, 0xC0},
                               {0x800, 0xD7FF, 3, 0xE0},
                               {0xE000, 0xFFFF, 3, 0xE0},
                               {0x10000, LAST_CODE_POINT, 4, 0xF0}};
  return spell_within(all, spans, COUNT_OF(spans), low, high);
}

// What follows the first \u of any character past U+FFFF.
static Expression spell_surrogate_pair(Expressions *all) {
  const Expression second = spell_span(all, (Span){0xDC00, 0xDFFF, 4, HEX});
  const Expression rest = expression_then(all, expression_literal(all, "\\u", 2), second);
  return expression_then(all, spell_span(all, (Span){0xD800, 0xDBFF, 4, HEX}), rest);
}

Expression spell_in_json(Expressions *all, int low, int high) {
  static const Span plain[] = {{' ', '"' - 1, 1, 0}, {'"' + 1, '\\' - 1, 1, 0}, {'\\' + 1, 0x7F, 1, 0}};
  static const Span in_hex[] = {{0, 0x1F, 4, HEX}, {0x7F, 0xD7FF, 4, HEX}, {0xE000, 0xFFFF, 4, HEX}};
  Expression escape = spell_within(all, in_hex, COUNT_OF(in_hex), low, high);
  if (low <= 0x10000 && high == LAST_CODE_POINT)
    escape = expression_or(all, escape, spell_surrogate_pair(all));
  escape = expression_then(all, expression_literal(all, "u", 1), escape);
  for (int i = 0; ESCAPED[i]; i++) {
    if (low <= ESCAPED[i] && ESCAPED[i] <= high)
      escape = expression_or(all, escape, expression_literal(all, ESCAPE_LETTERS + i, 1));
  }
  Expression any = expression_then(all, expression_literal(all, "\\", 1), escape);
  any = expression_or(all, any, spell_in_utf8(all, max_int(low, 0x80), high));
  return expression_or(all, any, spell_within(all, plain, COUNT_OF(plain), low, high));
}

Expression spell_json_string(Expressions *all, const char *text, size_t length) {
  const Expression quote = expression_literal(all, "\"", 1);
  Expression rest = quote;
  while (length-- > 0 && rest != NOTHING) {
    const uint8_t byte = (uint8_t)text[length];
    const char *escaped = byte && byte != '/' ? strchr(ESCAPED, byte) : NULL;
    char form[8] = {(char)byte};
    if (escaped) snprintf(form, sizeof form, "\\%c", ESCAPE_LETTERS[escaped - ESCAPED]);
    if (!escaped && byte < ' ') snprintf(form, sizeof form, "\\u%04x", byte);
    rest = expression_then(all, expression_literal(all, form, strlen(form)), rest);
  }
  return expression_then(all, quote, rest);
}
