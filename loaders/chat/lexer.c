#include "loaders/chat/lexer.h"

#include <stdlib.h>

#include "engine/base/utf8.h"
#include "loaders/chat/numbers.h"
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

// The text up to the tag at `end`, less the white space that this tag removes.
static String read_text(Lexer *lexer, size_t end) {
  const String all = rest(lexer);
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

// Takes a tag that holds only that word, up to its end, if one comes next.
static bool take_tag(Lexer *lexer, const char *word) {
  Lexer ahead = *lexer;
  if (!take(&ahead, "{%")) return false;
  if (!take(&ahead, "-")) take(&ahead, "+");
  skip_space(&ahead);
  if (!take(&ahead, word)) return false;
  skip_space(&ahead);
  const size_t end = ahead.at;
  if (!take_closing(&ahead, "%}")) return false;
  const bool keeps_line_end = strcmp(word, "raw") == 0 && lexer->source.bytes[end] == '%';
  lexer->at = keeps_line_end ? end + 2 : ahead.at;
  return true;
}

static String read_raw(Lexer *lexer) {
  for (Lexer ahead = *lexer; ahead.at < ahead.source.length; ahead.at++) {
    const size_t end = ahead.at - lexer->at;
    if (!take_tag(&ahead, "endraw")) continue;
    const String text = read_text(lexer, end);
    lexer->at = ahead.at;
    return text;
  }
  return machine_fail(lexer->machine, ERROR_FILE, "the template ends before endraw").string;
}

// Gives empty text for a comment.
static Lexeme read_outside(Lexer *lexer) {
  const String start = rest(lexer);
  size_t end = 0;
  while (end < start.length && !opens_tag(start.bytes + end)) end++;
  if (end) return lexeme(LEXEME_TEXT, read_text(lexer, end));
  if (take_tag(lexer, "raw")) return lexeme(LEXEME_TEXT, read_raw(lexer));
  const bool is_comment = start.bytes[1] == '#';
  lexer->at += 2;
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

// Reads what follows a backslash, as Python does, and writes its bytes, unless it is unknown.
static size_t read_escape(Lexer *lexer, char *out, String *unknown) {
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
    *unknown = (String){escape.bytes - 1, 1 + string_offset(lexer->machine, escape, 1) + count, NULL};
    return 0;
  }
  lexer->at += skip + count;
  return utf8_encode(out, count ? (uint32_t)point : '\\');
}

static Lexeme read_string(Lexer *lexer) {
  const char quote[] = {lexer->source.bytes[lexer->at++], '\0'};
  Builder builder = {0};
  String unknown = {0};
  while (!lexer->machine->failed && !take(lexer, quote)) {
    char bytes[UTF8_MAX_BYTES];
    if (lexer->at == lexer->source.length) {
      machine_fail(lexer->machine, ERROR_FILE, "a string is not closed");
    } else if (take(lexer, "\\")) {
      builder_add(lexer->machine, &builder, (String){bytes, read_escape(lexer, bytes, &unknown), NULL});
    } else {
      builder_add(lexer->machine, &builder, (String){lexer->source.bytes + lexer->at++, 1, NULL});
    }
  }
  return unknown.length ? lexeme(LEXEME_UNKNOWN, unknown) : lexeme(LEXEME_CONSTANT, builder_string(&builder));
}

// After a dot a number is an index, as in `rows.0.1`, and has no fraction.
static size_t number_length(const char *text) {
  if (text[0] == '0' && text[1] && strchr("xXoObB", text[1])) return strspn(text, NAME_BYTES);
  size_t end = strspn(text, DIGITS "_");
  if (text[-1] == '.') return end;
  if (text[end] == '.' && strspn(text + end + 1, DIGITS)) end += 1 + strspn(text + end + 1, DIGITS "_");
  if (text[end] != 'e' && text[end] != 'E') return end;
  const size_t power = end + 1 + (text[end + 1] == '+' || text[end + 1] == '-');
  return strspn(text + power, DIGITS) ? power + strspn(text + power, DIGITS "_") : end;
}

static Lexeme read_word(Lexer *lexer) {
  const String all = rest(lexer);
  const bool is_name = !strchr(DIGITS, all.bytes[0]);
  const String word =
      string_slice(all, 0, is_name ? strspn(all.bytes, NAME_BYTES) : number_length(all.bytes));
  lexer->at += word.length;
  if (is_name) return lexeme(LEXEME_NAME, word);
  const Value number = number_read(lexer->machine, word);
  return value_is(number, NUMBERS) ? (Lexeme){LEXEME_CONSTANT, word, number} : lexeme(LEXEME_UNKNOWN, word);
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
