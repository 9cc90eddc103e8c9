#include "loaders/chat/numbers.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "engine/base/utf8.h"
#include "loaders/chat/strings.h"

enum { MOST_DIGITS = 17, NUMBER_BYTES = 48 };

static bool is_digit(String text, size_t at) {
  return at < text.length && text.bytes[at] >= '0' && text.bytes[at] <= '9';
}

static bool take(String *text, const char *choices) {
  const bool found = text->length && text->bytes[0] && strchr(choices, text->bytes[0]);
  if (found) *text = string_slice(*text, 1, text->length);
  return found;
}

// Copies any sign and then digits, without the underscores between them. Returns the count of digits.
static size_t take_digits(String *text, bool is_signed, char *out) {
  const char *sign = text->bytes;
  if (is_signed && take(text, "+-")) *out++ = *sign;
  size_t count = 0;
  while (is_digit(*text, 0) || (count && is_digit(*text, 1) && take(text, "_"))) {
    out[count++] = text->bytes[0];
    *text = string_slice(*text, 1, text->length);
  }
  return count;
}

// Python also reads the digits of other scripts, and words for what is not finite.
static bool may_be_number(String text) {
  take(&text, "+-");
  if (text.length >= 3 && (!strncasecmp(text.bytes, "inf", 3) || !strncasecmp(text.bytes, "nan", 3)))
    return text.length == 3 || (text.length == 8 && !strncasecmp(text.bytes, "infinity", 8));
  for (size_t at = 0; at < text.length;) {
    uint32_t point = 0;
    at += utf8_decode(text.bytes + at, &point);
    if (point > 0x7F && utf8proc_category((int32_t)point) == UTF8PROC_CATEGORY_ND) return true;
  }
  return false;
}

// strtod never sees a decimal point, which is the locale's.
Value number_read(Machine *machine, String text) {
  char *digits = machine_allocate(machine, text.length + NUMBER_BYTES);
  char *power = machine_allocate(machine, text.length + 1);
  if (!machine_step(machine, text.length) || may_be_number(text)) return UNDEFINED;
  const size_t whole = take_digits(&text, true, digits);
  const bool has_point = take(&text, ".");
  const size_t fraction = has_point ? take_digits(&text, false, digits + strlen(digits)) : 0;
  const bool has_power = take(&text, "eE");
  if ((has_power && !take_digits(&text, true, power)) || text.length || !(whole + fraction)) return NONE;
  if (!has_point && !has_power) {
    errno = 0;
    const int64_t integer = strtoll(digits, NULL, 10);
    return errno ? UNDEFINED : value_integer(integer);
  }
  if (strlen(power) > 9) return UNDEFINED;
  snprintf(digits + strlen(digits), NUMBER_BYTES, "e%ld", strtol(power, NULL, 10) - (long)fraction);
  const double real = strtod(digits, NULL);
  return isfinite(real) ? value_float(machine, real) : UNDEFINED;
}

// Finds the fewest digits that read back as `real`, and returns the power of ten of the first.
static int shortest_digits(double real, char digits[NUMBER_BYTES]) {
  for (int count = 1;; count++) {
    char text[NUMBER_BYTES];
    snprintf(text, sizeof text, "%.*e", count - 1, real);
    uint64_t nearest = 0;
    const char *at = text;
    for (; *at != 'e'; at++)
      nearest = *at >= '0' && *at <= '9' ? 10 * nearest + (uint64_t)(*at - '0') : nearest;
    const int power = (int)strtol(at + 1, NULL, 10);
    // Below a power of two the floats lie closer, so that the next decimal may read back where this does not.
    for (uint64_t tried = nearest; tried <= nearest + 1; tried++) {
      snprintf(text, sizeof text, "%" PRIu64 "e%d", tried, power - count + 1);
      if (count < MOST_DIGITS && strtod(text, NULL) != real) continue;
      snprintf(digits, NUMBER_BYTES, "%" PRIu64, tried);
      return power;
    }
  }
}

static void write_float(char out[NUMBER_BYTES], double real) {
  static const char zeros[] = "0000000000000000";
  char digits[NUMBER_BYTES];
  const int power = shortest_digits(fabs(real), digits), count = (int)strlen(digits);
  const char *sign = signbit(real) ? "-" : "";
  if (power < -4 || power >= 16) {
    snprintf(out, NUMBER_BYTES, "%s%c%s%.16se%+03d", sign, digits[0], count > 1 ? "." : "", digits + 1,
             power);
  } else if (power < 0) {
    snprintf(out, NUMBER_BYTES, "%s0.%.*s%.17s", sign, -power - 1, zeros, digits);
  } else if (count <= power + 1) {
    snprintf(out, NUMBER_BYTES, "%s%.17s%.*s.0", sign, digits, power + 1 - count, zeros);
  } else {
    snprintf(out, NUMBER_BYTES, "%s%.*s.%.17s", sign, power + 1, digits, digits + power + 1);
  }
}

String number_write(Machine *machine, Value number) {
  enum { FLOAT_COST = 4096 };  // in bytes of text: the search for its digits is slow
  char *out = machine_allocate(machine, NUMBER_BYTES);
  if (!out) return string_of("");
  if (number.kind != VALUE_FLOAT) {
    snprintf(out, NUMBER_BYTES, "%" PRId64, number.integer);
  } else if (machine_step(machine, FLOAT_COST)) {
    write_float(out, number.real);
  }
  return string_of(out);
}
