// Letter case and classes of characters, as Python has them.
#pragma once

#include "loaders/chat/value.h"

typedef enum {
  CASE_LOWER,
  CASE_UPPER,
  CASE_CAPITALIZED,
  CASE_TITLE,        // str.title(): a word is a run of letters that have case
  CASE_JINJA_TITLE,  // the filter: a word follows white space, a hyphen or an opening bracket
} LetterCase;

String string_change_case(Machine *machine, String string, LetterCase wanted);

enum { ALL_LETTERS = 1, ALL_DIGITS = 2, ALL_NUMERALS = 4, ALL_SPACES = 8 };

// Whether the string has characters, and only of those classes.
bool string_is_all(Machine *machine, String string, int classes);
