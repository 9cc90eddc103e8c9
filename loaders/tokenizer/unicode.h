// Character properties exactly as the `tokenizers` library has them. Its parts know different versions of
// Unicode (16 in patterns, 17 in Digits, 9 in NFC), and PCRE2 and utf8proc know others again.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { CLASS_LETTER, CLASS_NUMBER, CLASS_SPACE, CLASS_OTHER } CharacterClass;

// \p{L}, \p{N}, \s or none of them.
CharacterClass unicode_class(uint32_t code_point);
bool unicode_is_space(uint32_t code_point);
bool unicode_is_digit(uint32_t code_point);  // to the Digits pre-tokenizer
bool unicode_is_word(uint32_t code_point);   // \w, which decides single_word

// For a character whose category depends on the version of Unicode, one of the same UTF-8 length that has
// the right category in every version. Any other character stands for itself.
uint32_t unicode_stand_in(uint32_t code_point);

// Whether NFC may replace the character, reorder it, or join it to the one before.
bool unicode_is_unsettled(uint32_t code_point);
