// Validators disagree on \d, \w, \s and the dot outside ASCII. So a class has two readings: the characters
// that are surely in it, and those that may be. A negation takes the other reading.
#include "engine/grammar/character_set.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/utf8.h"

enum { NOT_ONE_CHARACTER = -1 };

// Each list ends at a range whose `high` is 0.
static const struct {
  char letter;
  CodeRange sure[5], doubtful[12];
} classes[] = {
    {'d', {{'0', '9'}}, {{0x660, 0x1C59}, {0xA620, 0xABF9}, {0xFF10, 0xFF19}, {0x104A0, 0x1FBF9}}},
    {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, {{0xAA, LAST_CODE_POINT}}},
    {'s',
     {{'\t', '\r'}, {' ', ' '}},
     {{0x1C, 0x1F},
      {0x85, 0x85},
      {0xA0, 0xA0},
      {0x1680, 0x1680},
      {0x2000, 0x200A},
      {0x2028, 0x2029},
      {0x202F, 0x202F},
      {0x205F, 0x205F},
      {0x3000, 0x3000},
      {0xFEFF, 0xFEFF}}},
};
static const CodeRange sure_line_ends[] = {{'\n', '\n'}, {0}};
static const CodeRange doubtful_line_ends[] = {{'\r', '\r'}, {0x2028, 0x2029}, {0}};

bool pattern_take(PatternText *text, const char *wanted) {
  const size_t length = strlen(wanted);
  if ((size_t)(text->end - text->at) < length || memcmp(text->at, wanted, length) != 0) return false;
  text->at += length;
  return true;
}

static void add_ranges(Budget *budget, CharacterSet *set, const CodeRange *ranges) {
  for (; ranges->high; ranges++) APPEND(budget, set->ranges, set->count, *ranges);
}

static int by_low(const void *a, const void *b) {
  return ((const CodeRange *)a)->low - ((const CodeRange *)b)->low;
}

static void add_complement(Budget *budget, CharacterSet *set, CharacterSet other) {
  if (other.count) qsort(other.ranges, other.count, sizeof *other.ranges, by_low);
  int next = 0;
  for (int i = 0; i <= other.count; i++) {
    const int end = i < other.count ? other.ranges[i].low : LAST_CODE_POINT + 1;
    if (next < end) APPEND(budget, set->ranges, set->count, (CodeRange){next, end - 1});
    if (i < other.count) next = max_int(next, other.ranges[i].high + 1);
  }
}

static bool add_class(Budget *budget, CharacterSet *set, int letter, bool with_doubtful) {
  for (size_t i = 0; i < COUNT_OF(classes); i++) {
    const bool negated = letter == classes[i].letter - 'a' + 'A';
    if (!negated && letter != classes[i].letter) continue;
    CharacterSet inner = {0};
    add_ranges(budget, negated ? &inner : set, classes[i].sure);
    if (with_doubtful != negated) add_ranges(budget, negated ? &inner : set, classes[i].doubtful);
    if (negated) add_complement(budget, set, inner);
    return true;
  }
  return false;
}

static int next_character(PatternText *text) {
  int32_t code = -1;
  if (text->at < text->end) text->at += utf8_next(text->at, (size_t)(text->end - text->at), &code);
  if (code < 0) budget_fail(text->budget, ERROR_USAGE, "it ends within an escape or brackets");
  return max_int(code, 0);
}

static int read_hex(PatternText *text, int digits) {
  char hex[5] = "";
  for (int i = 0; i < digits && text->at < text->end && isxdigit((unsigned char)*text->at); i++)
    hex[i] = *text->at++;
  if (!hex[digits - 1]) budget_fail(text->budget, ERROR_USAGE, "an escape lacks its %d hex digits", digits);
  return (int)strtol(hex, NULL, 16);
}

// Returns one character, or adds a class such as \d to the set.
static int read_member(PatternText *text, CharacterSet *set, bool with_doubtful) {
  static const char letters[] = "tnvfr";  // for the codes from a tab on
  if (!pattern_take(text, "\\")) return next_character(text);
  const int code = next_character(text);
  if (code > 'z' || !isalnum(code)) return code;
  if (add_class(text->budget, set, code, with_doubtful)) return NOT_ONE_CHARACTER;
  if (code == 'x' || code == 'u') return read_hex(text, code == 'x' ? 2 : 4);
  const char *letter = strchr(letters, code);
  if (!letter) budget_fail(text->budget, ERROR_UNSUPPORTED, "the escape \\%c is not supported", code);
  return letter ? '\t' + (int)(letter - letters) : 0;
}

static CharacterSet read_brackets(PatternText *text) {
  Budget *budget = text->budget;
  const bool negated = pattern_take(text, "^"), with_doubtful = negated != text->is_loose;
  CharacterSet set = {0}, complement = {0};
  if (pattern_take(text, "]"))
    budget_fail(budget, ERROR_UNSUPPORTED, "a ] that is first in brackets is ambiguous; write \\]");
  while (!budget_failed(budget) && !pattern_take(text, "]")) {
    if (pattern_take(text, "[:")) budget_fail(budget, ERROR_UNSUPPORTED, "POSIX classes are not supported");
    const int low = read_member(text, &set, with_doubtful);
    if (low == NOT_ONE_CHARACTER) continue;
    const bool is_range = text->end - text->at > 1 && text->at[1] != ']' && pattern_take(text, "-");
    const int high = is_range ? read_member(text, &set, with_doubtful) : low;
    if (high < low) budget_fail(budget, ERROR_USAGE, "a range in brackets does not rise");
    APPEND(budget, set.ranges, set.count, (CodeRange){low, high});
  }
  if (negated) add_complement(budget, &complement, set);
  return negated ? complement : set;
}

CharacterSet read_character_set(PatternText *text) {
  if (pattern_take(text, "[")) return read_brackets(text);
  CharacterSet set = {0};
  if (pattern_take(text, ".")) {
    CharacterSet excluded = {0};
    add_ranges(text->budget, &excluded, sure_line_ends);
    if (!text->is_loose) add_ranges(text->budget, &excluded, doubtful_line_ends);
    add_complement(text->budget, &set, excluded);
    return set;
  }
  const int code = read_member(text, &set, text->is_loose);
  if (code != NOT_ONE_CHARACTER) APPEND(text->budget, set.ranges, set.count, (CodeRange){code, code});
  return set;
}
