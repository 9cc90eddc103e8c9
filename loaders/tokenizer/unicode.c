#include "loaders/tokenizer/unicode.h"

#include <utf8proc.h>

#include "engine/base/memory.h"
#include "loaders/tokenizer/unicode_tables.h"

static const CodeRange *find_range(const CodeRange *ranges, size_t count, uint32_t code_point) {
  if (code_point < ranges[0].first) return NULL;
  while (count > 1) {
    const size_t half = count / 2;
    ranges += ranges[half].first <= code_point ? half : 0;
    count -= half;
  }
  return code_point <= ranges->last ? ranges : NULL;
}

uint32_t unicode_stand_in(uint32_t code_point) {
  const CodeRange *range = find_range(DISPUTED, COUNT_OF(DISPUTED), code_point);
  return range ? range->stand_in : code_point;
}

bool unicode_is_unsettled(uint32_t code_point) {
  return find_range(UNSETTLED, COUNT_OF(UNSETTLED), code_point) != NULL;
}

static utf8proc_category_t category_of(uint32_t code_point) {
  return utf8proc_category((int32_t)unicode_stand_in(code_point));
}

bool unicode_is_space(uint32_t code_point) {
  const uint32_t c = code_point;
  return c == ' ' || (c >= '\t' && c <= '\r') || c == 0x85 || c == 0xA0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F ||
         c == 0x3000;
}

CharacterClass unicode_class(uint32_t code_point) {
  const utf8proc_category_t category = category_of(code_point);
  if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) return CLASS_LETTER;
  if (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO) return CLASS_NUMBER;
  return unicode_is_space(code_point) ? CLASS_SPACE : CLASS_OTHER;
}

bool unicode_is_digit(uint32_t code_point) {
  return unicode_class(code_point) == CLASS_NUMBER ||
         find_range(EXTRA_DIGITS, COUNT_OF(EXTRA_DIGITS), code_point) != NULL;
}

bool unicode_is_word(uint32_t code_point) {
  // The two joiners, and the circled and squared letters.
  static const CodeRange symbols[] = {{0x200C, 0x200D, 0},
                                      {0x24B6, 0x24E9, 0},
                                      {0x1F130, 0x1F149, 0},
                                      {0x1F150, 0x1F169, 0},
                                      {0x1F170, 0x1F189, 0}};
  const utf8proc_category_t category = category_of(code_point);
  // In utf8proc's order, this range is the letters, the marks, Nd and Nl.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || find_range(symbols, COUNT_OF(symbols), code_point) != NULL;
}
