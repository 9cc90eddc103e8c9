// A template's tokens, with white space around tags removed as under Jinja's trim_blocks and lstrip_blocks.
#pragma once

#include "loaders/chat/value.h"

typedef enum {
  LEXEME_END,       // of the template, and all that comes after a failure
  LEXEME_TEXT,      // outside tags
  LEXEME_MARK,      // an operator, a bracket, or one of {{ }} {% %}
  LEXEME_NAME,      // keywords too
  LEXEME_CONSTANT,  // a string or a number
  LEXEME_UNKNOWN,   // a constant that has no value here, such as 0x1F
} LexemeKind;

typedef struct {
  LexemeKind kind;
  String text;
  Value constant;
} Lexeme;

// Set the first two fields. The source is valid UTF-8 with '\n' as its only line end, and a NUL follows it.
typedef struct {
  Machine *machine;
  String source;
  size_t at, counted;   // read, and searched for line ends
  const char *closing;  // what ends the tag that `at` is in, or NULL
  int open_braces;
} Lexer;

// Keeps the machine's line at that of the lexeme.
Lexeme lexer_next(Lexer *lexer);
