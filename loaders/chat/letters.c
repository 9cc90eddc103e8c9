// utf8proc maps one character to one. Python also makes SS of ß, and ς of a Σ that ends a word.
#include "loaders/chat/letters.h"

#include <utf8proc.h>

#include "engine/base/utf8.h"
#include "loaders/chat/strings.h"

enum { CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2, DOTTED_I = 0x130, DOT_ABOVE = 0x307, MOST_FOLDED = 3 };

static bool is_in(uint32_t point, const char *categories) {
  return word_index(categories, string_of(utf8proc_category_string((int32_t)point))) >= 0;
}

static void refuse_character(Machine *machine, uint32_t point) {
  machine_fail(machine, ERROR_UNSUPPORTED, "the case or class of the character U+%04X is not supported",
               point);
}

// Some modifier letters and symbols have case by a list that utf8proc lacks.
static bool has_case(Machine *machine, uint32_t point) {
  const int32_t code = (int32_t)point;
  if (is_in(point, "Lm") || (point >= 0x1F130 && point <= 0x1F189)) refuse_character(machine, point);
  return is_in(point, "Lu Ll Lt") || point == 0xAA || point == 0xBA || utf8proc_toupper(code) != code ||
         utf8proc_tolower(code) != code;
}

// Whether the nearest character on that side has case, past accents and the punctuation inside words.
static bool borders_case(Machine *machine, String string, int side) {
  static const char inside_words[] =
      "'.:\u00B7\u0387\u055F\u05F4\u2018\u2019\u2024\u2027\uFE13\uFE52\uFE55\uFF07\uFF0E\uFF1A";
  while (string.length && machine_step(machine, 0)) {
    size_t at = side == SIDE_LEFT ? 0 : string.length - 1;
    while (utf8_is_continuation(string.bytes[at])) at--;
    uint32_t point = 0;
    const size_t length = utf8_decode(string.bytes + at, &point);
    if (!is_in(point, "Mn Me Cf Lm Sk") &&
        !memmem(inside_words, sizeof inside_words - 1, string.bytes + at, length))
      return has_case(machine, point);
    string = side == SIDE_LEFT ? string_slice(string, length, string.length) : string_slice(string, 0, at);
  }
  return false;
}

// Each of these writes what a character becomes, and returns how many characters that is.
static int to_lower(Machine *machine, int32_t *out, uint32_t point, String before, String after) {
  const bool is_final = point == CAPITAL_SIGMA && borders_case(machine, before, SIDE_RIGHT) &&
                        !borders_case(machine, after, SIDE_LEFT);
  out[0] = is_final ? FINAL_SIGMA : utf8proc_tolower((int32_t)point);
  out[1] = DOT_ABOVE;
  return point == DOTTED_I ? 2 : 1;
}

static int to_capital(Machine *machine, int32_t *out, uint32_t point, bool is_title) {
  const int32_t code = (int32_t)point;
  const int count = is_in(point, "Ll Lt")
                        ? (int)utf8proc_decompose_char(code, out, MOST_FOLDED, UTF8PROC_CASEFOLD, NULL)
                        : 1;
  if (count < 2) {
    out[0] = is_title ? utf8proc_totitle(code) : utf8proc_toupper(code);
    return 1;
  }
  if (is_title) refuse_character(machine, point);
  for (int i = 0; i < count; i++) out[i] = utf8proc_toupper(out[i]);
  return count;
}

String string_change_case(Machine *machine, String string, LetterCase wanted) {
  Builder out = {0};
  bool is_capital = wanted != CASE_LOWER;
  size_t context = 0;  // where the text starts that a sigma may look back on
  for (size_t at = 0, next = 0; at < string.length && !machine->failed; at = next) {
    uint32_t point = 0;
    next = at + utf8_decode(string.bytes + at, &point);
    int32_t changed[MOST_FOLDED];
    const int count =
        is_capital ? to_capital(machine, changed, point, wanted == CASE_CAPITALIZED || wanted == CASE_TITLE)
                   : to_lower(machine, changed, point, string_slice(string, context, at),
                              string_slice(string, next, string.length));
    for (int i = 0; i < count; i++) {
      char bytes[UTF8_MAX_BYTES];
      builder_add_for(machine, &out, (String){bytes, utf8_encode(bytes, (uint32_t)changed[i]), NULL}, string,
                      at);
    }
    if (wanted == CASE_CAPITALIZED) is_capital = false;
    if (wanted == CASE_TITLE) is_capital = !has_case(machine, point);
    if (wanted == CASE_JINJA_TITLE) {
      if (is_capital) context = next;
      is_capital = character_is_space(point) || (point && point < 0x80 && strchr("-({[<", (int)point));
    }
  }
  return builder_string(&out);
}

bool string_is_all(Machine *machine, String string, int classes) {
  for (size_t at = 0; at < string.length && machine_step(machine, 0);) {
    uint32_t point = 0;
    at += utf8_decode(string.bytes + at, &point);
    if (classes == ALL_DIGITS && is_in(point, "No"))
      refuse_character(machine, point);  // ² is a digit, ½ is not
    const int found = (is_in(point, "Lu Ll Lt Lm Lo") ? ALL_LETTERS : 0) |
                      (is_in(point, "Nd") ? ALL_DIGITS : 0) | (is_in(point, "Nd Nl No") ? ALL_NUMERALS : 0) |
                      (character_is_space(point) ? ALL_SPACES : 0);
    if (!(found & classes)) return false;
  }
  return string.length != 0;
}
