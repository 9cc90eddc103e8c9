#include "loaders/chat/lexer.h"

#include <stdlib.h>

#include "engine/base/utf8.h"
#include "loaders/chat/strings.h"

#define DIGITS "0123456789"
#define NAME_BYTES DIGITS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static String rest(const Lexer *lexer) {
  return string_slice(lexer->source, lexer->at, lexer->source.length);
}

static bool take(Lexer *lexer, const char *text) {
  const bool found = strncmp(lexer->source.bytes + lexer->at, text, strlen(text)) == 0;
  if (found) lexer->at += strlen(text);
  return found;
}

static void skip_space(Lexer *lexer) {
  lexer->at = lexer->source.length - string_strip(lexer->machine, rest(lexer), SIDE_LEFT, NULL).length;
}

static Lexeme lexeme(LexemeKind kind, String text) { return (Lexeme){kind, text, value_string(text)}; }

// Takes the tag's end with its sign, if they come next, and the white space that goes with them.
static bool take_closing(Lexer *lexer, const char *closing) {
  const size_t start = lexer->at;
  const bool is_block = closing[0] != '}';
  const bool strips = take(lexer, "-");
  const bool keeps = !strips && is_block && take(lexer, "+");
  if (!take(lexer, closing)) {
    lexer->at = start;
    return false;
  }
  if (strips) skip_space(lexer);
  if (is_block && !keeps) take(lexer, "\n");
  return true;
}

static bool opens_tag(const char *at) { return at[0] == '{' && at[1] && strchr("{%#", at[1]); }

// The text up to the next tag, less the white space that this tag removes.
static String read_text(Lexer *lexer) {
  const String all = rest(lexer);
  size_t end = 0;
  while (end < all.length && !opens_tag(all.bytes + end)) end++;
  const String text = string_slice(all, 0, end);
  const bool starts_line = lexer->at == 0 || all.bytes[-1] == '\n';
  lexer->at += end;
  if (end == all.length) return text;
  const String stripped = string_strip(lexer->machine, text, SIDE_RIGHT, NULL);
  const char sign = all.bytes[end + 2];
  if (sign == '-') return stripped;
  if (sign == '+' || all.bytes[end + 1] == '{') return text;
  size_t line = end;
  while (line > stripped.length && text.bytes[line - 1] != '\n') line--;
  return (line ? text.bytes[line - 1] == '\n' : starts_line) ? string_slice(text, 0, line) : text;
}

// Gives empty text for a comment.
static Lexeme read_outside(Lexer *lexer) {
  const String start = rest(lexer);
  const bool is_comment = take(lexer, "{#");
  if (!is_comment && !take(lexer, "{{") && !take(lexer, "{%")) return lexeme(LEXEME_TEXT, read_text(lexer));
  if (!take(lexer, "-")) take(lexer, "+");
  if (!is_comment) {
    lexer->closing = start.bytes[1] == '{' ? "}}" : "%}";
    return lexeme(LEXEME_MARK, string_slice(start, 0, 2));
  }
  while (lexer->at < lexer->source.length) {
    if (take_closing(lexer, "#}")) return lexeme(LEXEME_TEXT, string_of(""));
    lexer->at++;
  }
  machine_fail(lexer->machine, ERROR_FILE, "a comment is not closed");
  return lexeme(LEXEME_END, string_of(""));
}

// Reads what follows a backslash, as Python does, and writes its bytes.
static size_t read_escape(Lexer *lexer, char *out) {
  static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
  if (take(lexer, "\n")) return 0;
  const String escape = rest(lexer);
  const char letter = escape.bytes[0];
  const char *known = memchr(letters, letter, sizeof letters - 1);
  if (known) {
    lexer->at++;
    *out = meanings[known - letters];
    return 1;
  }
  const size_t hexadecimal = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  const size_t skip = hexadecimal > 0;
  char digits[9] = "";
  strncat(digits, escape.bytes + skip, hexadecimal ? hexadecimal : 3);
  const size_t count = strspn(digits, hexadecimal ? DIGITS "abcdefABCDEF" : "01234567");
  const unsigned long point = count ? strtoul(digits, NULL, hexadecimal ? 16 : 8) : 0;
  if (count < hexadecimal || point > 0x10FFFF || (point >= 0xD800 && point < 0xE000) || letter == 'N' ||
      (uint8_t)letter >= 0x80) {
    machine_refuse(lexer->machine, "the escape", (String){escape.bytes - 1, 2, NULL});
    return 0;
  }
  lexer->at += skip + count;
  return utf8_encode(out, count ? (uint32_t)point : '\\');
}

static Lexeme read_string(Lexer *lexer) {
  const char quote[] = {lexer->source.bytes[lexer->at++], '\0'};
  Builder builder = {0};
  while (!lexer->machine->failed && !take(lexer, quote)) {
    char bytes[UTF8_MAX_BYTES];
    if (lexer->at == lexer->source.length) {
      machine_fail(lexer->machine, ERROR_FILE, "a string is not closed");
    } else if (take(lexer, "\\")) {
      builder_add(lexer->machine, &builder, (String){bytes, read_escape(lexer, bytes), NULL});
    } else {
      builder_add(lexer->machine, &builder, (String){lexer->source.bytes + lexer->at++, 1, NULL});
    }
  }
  return lexeme(LEXEME_CONSTANT, builder_string(&builder));
}

static Lexeme read_word(Lexer *lexer) {
  const String all = rest(lexer);
  const size_t digits = strspn(all.bytes, DIGITS);
  const bool has_fraction = digits && all.bytes[digits] == '.' && strspn(all.bytes + digits + 1, DIGITS);
  const String word = string_slice(all, 0, strspn(all.bytes, has_fraction ? NAME_BYTES "." : NAME_BYTES));
  lexer->at += word.length;
  if (!digits) return lexeme(LEXEME_NAME, word);
  if (digits < word.length || digits > 18 || (digits > 1 && all.bytes[0] == '0')) {
    machine_refuse(lexer->machine, "the number", word);
  }
  return (Lexeme){LEXEME_CONSTANT, word, value_integer(strtoll(all.bytes, NULL, 10))};
}

static Lexeme read_inside(Lexer *lexer) {
  const String all = rest(lexer);
  if (!lexer->open_braces && take_closing(lexer, lexer->closing)) {
    const String closing = string_of(lexer->closing);
    lexer->closing = NULL;
    return lexeme(LEXEME_MARK, closing);
  }
  const char first = all.bytes[0];
  if (!all.length) return lexeme(LEXEME_END, all);
  if (first == '"' || first == '\'') return read_string(lexer);
  if (memchr(NAME_BYTES, first, sizeof NAME_BYTES - 1)) return read_word(lexer);
  static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
  for (size_t i = 0; i < COUNT_OF(pairs); i++) {
    if (take(lexer, pairs[i])) return lexeme(LEXEME_MARK, string_of(pairs[i]));
  }
  lexer->open_braces += (first == '{') - (first == '}');
  const size_t length = string_offset(lexer->machine, all, 1);
  lexer->at += length;
  return lexeme(LEXEME_MARK, string_slice(all, 0, length));
}

Lexeme lexer_next(Lexer *lexer) {
  Machine *machine = lexer->machine;
  while (!machine->failed && lexer->at < lexer->source.length) {
    if (lexer->closing) skip_space(lexer);
    for (; lexer->counted < lexer->at; lexer->counted++)
      machine->line += lexer->source.bytes[lexer->counted] == '\n';
    const Lexeme next = lexer->closing ? read_inside(lexer) : read_outside(lexer);
    if (!machine->failed && (next.kind != LEXEME_TEXT || next.text.length)) return next;
  }
  return lexeme(LEXEME_END, string_of(""));
}
