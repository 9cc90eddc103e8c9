#include "loaders/tokenizer/tables.h"

#include <stdlib.h>

#include "engine/base/utf8.h"
#include "loaders/tokenizer/scan.h"

typedef struct {
  Vocabulary *vocabulary;
  JsonScanner scanner;
  TextBuffer spelling;  // the entry at hand
  char *room;           // for its bytes
  bool is_malformed;    // the failure may be one of JSON's syntax
} TableReader;

static Excerpt excerpt_of(Text text) { return json_excerpt_bytes(text.bytes, text.length); }

// After a failure: if the file is no JSON at all, json_parse says better what it is and where it breaks.
static bool prefer_syntax_error(const char *file, Text whole, Error *error) {
  Json root;
  Error syntax;
  if (!json_parse(&root, file, whole.bytes, whole.length, &syntax)) *error = syntax;
  json_close(&root);
  return false;
}

bool tables_check_text(Text *text, const char *file, Error *error) {
  *text = text_slice(*text, utf8_bom_length(text->bytes, text->length), text->length);
  const size_t valid = utf8_valid_length(text->bytes, text->length);
  if (valid == text->length) return true;
  if (text_starts_with(*text, "\xFF\xFE") || text_starts_with(*text, "\xFE\xFF")) {
    return FAIL(error, ERROR_FILE, "%s: is UTF-16; save it as UTF-8", file);
  }
  if (valid + utf8_incomplete_tail(text->bytes, text->length) == text->length) {
    return FAIL(error, ERROR_FILE, "%s: it is cut off; download it again", file);
  }
  return FAIL(error, ERROR_FILE, "%s: invalid UTF-8 at byte %zu; download or save it again", file, valid);
}

bool tables_lift(Tables *tables, Json *rest, const char *file, Text text, Error *error) {
  static const char *const keys[] = {"vocab", "merges"};
  Text found[COUNT_OF(keys)];
  scan_find_members(text, "model", keys, found, COUNT_OF(keys));
  *tables = (Tables){text, found[0], found[1]};
  *rest = (Json){0};
  const bool merges_first = found[0].length && found[1].length && found[1].bytes < found[0].bytes;
  TextBuffer kept = {0};
  size_t at = 0;
  for (size_t i = 0; i < COUNT_OF(found); i++) {
    const Text table = found[i ^ merges_first];
    if (table.length == 0) continue;
    const size_t start = (size_t)(table.bytes - text.bytes);
    buffer_append(&kept, text_slice(text, at, start + 1));  // its brackets stay
    at = start + table.length - 1;
  }
  buffer_append(&kept, text_slice(text, at, text.length));
  const bool parsed = buffer_check(&kept, error) && json_parse(rest, file, kept.bytes, kept.length, error);
  free(kept.bytes);
  return parsed || (error->kind != ERROR_MEMORY && prefer_syntax_error(file, text, error));
}

// No entry is longer than its table, and pages that are never touched cost nothing.
static bool reader_open(TableReader *reader, Vocabulary *vocabulary, Text table, Error *error) {
  *reader = (TableReader){.vocabulary = vocabulary, .scanner = scanner_of(table)};
  reader->room = allocate_aligned(table.length, 1, error);
  buffer_reserve(&reader->spelling, table.length);
  return reader->room && buffer_check(&reader->spelling, error);
}

static void reader_close(TableReader *reader) {
  free(reader->spelling.bytes);
  free(reader->room);
}

static bool expected(TableReader *reader, const char *what, Error *error) {
  reader->is_malformed = true;
  return FAIL(error, ERROR_FILE, "expected %s", what);
}

// Reads a whole object or list, with `read_entry` for what stands between the commas.
static bool read_entries(TableReader *reader, const char *brackets,
                         bool (*read_entry)(TableReader *, Error *), Error *error) {
  JsonScanner *scanner = &reader->scanner;
  if (!scan_mark(scanner, brackets[0]))
    return expected(reader, brackets[0] == '{' ? "an object" : "a list", error);
  if (!scan_mark(scanner, brackets[1])) {
    do {
      reader->spelling.length = 0;
      if (!read_entry(reader, error)) return false;
    } while (scan_mark(scanner, ','));
    if (!scan_mark(scanner, brackets[1])) return expected(reader, "a comma", error);
  }
  return scan_end(scanner) || expected(reader, "nothing more", error);
}

static bool read_token(TableReader *reader, Error *error) {
  JsonScanner *scanner = &reader->scanner;
  if (!scan_string(scanner, &reader->spelling) || !scan_mark(scanner, ':')) {
    return expected(reader, "a token of whole Unicode characters", error);
  }
  const Text spelling = buffer_text(&reader->spelling);
  int32_t id = 0;
  if (!scan_integer(scanner, MAX_TOKEN_ID, &id)) {
    reader->is_malformed = true;
    return FAIL(error, ERROR_FILE, "the id of \"%s\" must be an integer from 0 to %d",
                excerpt_of(spelling).text, MAX_TOKEN_ID);
  }
  Text token;
  const TokenKind kind = vocabulary_unspell(reader->vocabulary, &token, reader->room, spelling);
  if (vocabulary_has(reader->vocabulary, id)) return FAIL(error, ERROR_FILE, "two tokens have id %d", id);
  if (vocabulary_find(reader->vocabulary, token, kind)) {
    return FAIL(error, ERROR_FILE, "the token \"%s\" is listed twice", excerpt_of(spelling).text);
  }
  return vocabulary_add(reader->vocabulary, token, kind, id, error);
}

bool tables_read_vocabulary(Vocabulary *vocabulary, const char *file, const char *field, Text whole,
                            Text table, Error *error) {
  size_t colons = 0;
  for (size_t i = 0; i < table.length; i++) colons += table.bytes[i] == ':';
  TableReader reader;
  const bool read = reader_open(&reader, vocabulary, table, error) &&
                    vocabulary_reserve(vocabulary, colons < MAX_TOKEN_ID ? colons : MAX_TOKEN_ID, error) &&
                    read_entries(&reader, "{}", read_token, error) &&
                    (vocabulary->token_count > 0 || FAIL(error, ERROR_FILE, "has no tokens"));
  reader_close(&reader);
  if (read) return true;
  error_prefix(error, "%s%s%s", file, *field ? ": " : "", field);
  return reader.is_malformed && prefer_syntax_error(file, whole, error);
}

// The spelling at hand is the two tokens joined.
static bool add_merge(TableReader *reader, size_t left_length, Error *error) {
  const Text joined = buffer_text(&reader->spelling);
  const Text parts[] = {text_slice(joined, 0, left_length), text_slice(joined, left_length, joined.length),
                        joined};
  int32_t ids[COUNT_OF(parts)];
  for (size_t i = 0; i < COUNT_OF(parts); i++) {
    ids[i] = vocabulary_find_spelled(reader->vocabulary, parts[i], reader->room);
    if (ids[i] >= 0) continue;
    return FAIL(error, ERROR_FILE,
                "\"%s\" is not in the vocabulary; use the vocabulary and merges of one tokenizer",
                excerpt_of(parts[i]).text);
  }
  return vocabulary_add_merge(reader->vocabulary, (Merge){ids[0], ids[1], ids[2]}, error);
}

// The spelling at hand is "LEFT RIGHT", or the header that `tokenizers` skips wherever it stands.
static bool add_merge_line(TableReader *reader, Error *error) {
  TextBuffer *line = &reader->spelling;
  if (text_starts_with(buffer_text(line), "#version")) return true;
  char *space = memchr(line->bytes, ' ', line->length);
  const size_t left_length = space ? (size_t)(space - line->bytes) : 0;
  if (!space || memchr(space + 1, ' ', line->length - left_length - 1)) {
    return FAIL(error, ERROR_FILE, "expected two tokens and one space between, found \"%s\"",
                excerpt_of(buffer_text(line)).text);
  }
  memmove(space, space + 1, --line->length - left_length);
  return add_merge(reader, left_length, error);
}

static bool read_merge(TableReader *reader, Error *error) {
  static const char forms[] = "\"a b\" or [\"a\", \"b\"]";
  JsonScanner *scanner = &reader->scanner;
  if (!scan_mark(scanner, '[')) {
    return scan_string(scanner, &reader->spelling) ? add_merge_line(reader, error)
                                                   : expected(reader, forms, error);
  }
  if (!scan_string(scanner, &reader->spelling)) return expected(reader, forms, error);
  const size_t left_length = reader->spelling.length;
  if (!scan_mark(scanner, ',') || !scan_string(scanner, &reader->spelling) || !scan_mark(scanner, ']')) {
    return expected(reader, forms, error);
  }
  return add_merge(reader, left_length, error);
}

bool tables_read_merge_list(Vocabulary *vocabulary, const char *file, Text whole, Text table, Error *error) {
  TableReader reader;
  const bool read =
      reader_open(&reader, vocabulary, table, error) && read_entries(&reader, "[]", read_merge, error);
  reader_close(&reader);
  if (read) return true;
  error_prefix(error, "%s: model.merges[%zu]", file, vocabulary->merge_count);
  return reader.is_malformed && prefer_syntax_error(file, whole, error);
}

bool tables_read_merge_lines(Vocabulary *vocabulary, const char *file, Text text, Error *error) {
  if (text_starts_with(text, "version https://git-lfs")) {
    return FAIL(error, ERROR_FILE, "%s: is a Git LFS pointer; run `git lfs pull`", file);
  }
  TableReader reader;
  bool read = reader_open(&reader, vocabulary, text, error);
  size_t number = 0;
  for (size_t at = 0; read && at < text.length; number++) {
    const char *newline = memchr(text.bytes + at, '\n', text.length - at);
    Text line = text_slice(text, at, newline ? (size_t)(newline - text.bytes) : text.length);
    at += line.length + 1;
    if (line.length && line.bytes[line.length - 1] == '\r') line.length--;
    reader.spelling.length = 0;
    buffer_append(&reader.spelling, line);  // it has room
    read = line.length == 0 || add_merge_line(&reader, error);
  }
  reader_close(&reader);
  if (!read) error_prefix(error, "%s: line %zu", file, number);
  return read && (number > 0 || FAIL(error, ERROR_FILE, "%s: is empty; download or save it again", file));
}
