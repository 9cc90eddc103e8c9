#include "tools/common/input.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/utf8.h"
#include "tools/common/scanner.h"
#include "tools/common/terminal.h"

enum { CHUNK_BYTES = 1 << 16, PATIENCE_MS = 20 };

static bool is_standard_input(const char *path) { return !path || !strcmp(path, "-"); }

InputFile input_open(const char *path) {
  const bool standard = is_standard_input(path);
  InputFile input = {.name = standard ? "standard input" : path,
                     .descriptor = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC)};
  struct stat status;
  if (input.descriptor < 0 || fstat(input.descriptor, &status) != 0) {
    exit_if_interrupted();
    fail("cannot open %s: %s", input.name, strerror(errno));
  }
  if (S_ISDIR(status.st_mode)) fail("%s is a folder; name a text file", input.name);
  if (S_ISREG(status.st_mode)) input.size = status.st_size;
  buffer_put(&input.decoded, "");
  return input;
}

void input_close(InputFile *input) {
  if (input->descriptor != STDIN_FILENO) close(input->descriptor);
  if (input->converter) iconv_close(input->converter);
  buffer_free(&input->raw);
  buffer_free(&input->decoded);
}

void refuse_own_output(const InputFile *input) {
  struct stat in, out;
  if (fstat(input->descriptor, &in) != 0 || fstat(STDOUT_FILENO, &out) != 0 || !S_ISREG(in.st_mode)) return;
  if (in.st_dev == out.st_dev && in.st_ino == out.st_ino) {
    fail("%s is also the output; write the results to another file", input->name);
  }
}

static void drop_front(TextBuffer *text, size_t count) {
  if (!count) return;
  memmove(text->bytes, text->bytes + count, text->length - count);
  buffer_cut(text, text->length - count);
}

// Leaves the mark unknown while more bytes could still complete one.
static void take_mark(InputFile *input) {
  static const ByteOrderMark marks[] = {
      {"UTF-32LE", "\xFF\xFE\0\0", 4, 4}, {"UTF-32BE", "\0\0\xFE\xFF", 4, 4}, {"UTF-16LE", "\xFF\xFE", 2, 2},
      {"UTF-16BE", "\xFE\xFF", 2, 2},     {"UTF-8", "\xEF\xBB\xBF", 3, 1},    {"UTF-8", "", 0, 1}};
  for (const ByteOrderMark *mark = marks; !input->mark; mark++) {
    const bool whole = input->raw.length >= mark->length;
    if (memcmp(input->raw.bytes, mark->bytes, whole ? mark->length : input->raw.length) != 0) continue;
    if (whole) input->mark = mark;
    if (!whole && !input->ended) return;
  }
  drop_front(&input->raw, input->mark->length);
  if (input->mark->unit_bytes > 1) input->converter = iconv_open("UTF-8", input->mark->encoding);
  if (input->converter == (iconv_t)-1)
    fail("%s is %s, which this system cannot convert; save it as UTF-8", input->name, input->mark->encoding);
}

// Takes all of `raw` but a character whose rest is still to be read.
static void decode(InputFile *input) {
  TextBuffer *text = &input->decoded;
  const size_t start = text->length;
  size_t left = 0;
  if (input->converter) {
    left = input->raw.length;
    size_t room = 2 * left;
    char *from = input->raw.bytes, *to = buffer_reserve(text, room);
    const bool invalid = iconv(input->converter, &from, &left, &to, &room) == (size_t)-1 && errno == EILSEQ;
    if (invalid) {
      fail("%s is not valid %s at byte offset %lld", input->name, input->mark->encoding,
           (long long)input->bytes_read - (long long)left);
    }
    if (left && input->ended)
      fail("%s is %s that ends within a character", input->name, input->mark->encoding);
    buffer_cut(text, (size_t)(to - text->bytes));
  } else {
    buffer_add(text, input->raw.bytes, input->raw.length);
  }
  drop_front(&input->raw, input->raw.length - left);
  if (input->has_nul || !memchr(text->bytes + start, '\0', text->length - start)) return;
  input->has_nul = true;
  note(
      "%s has NUL bytes; if it is UTF-16 without a byte-order mark, the results are wrong: save it as UTF-8, "
      "or "
      "pipe it through iconv -f UTF-16LE -t UTF-8. Unpack a compressed file, and save a workbook as CSV",
      input->name);
}

// Returns false if nothing came, which only happens without `wait`.
static bool read_more(InputFile *input, bool wait) {
  ssize_t count = -1;
  while (count < 0) {
    exit_if_interrupted();
    const int ready = poll(&(struct pollfd){.fd = input->descriptor, .events = POLLIN}, 1, PATIENCE_MS);
    if (ready == 0 && !wait) return false;
    if (ready == 0) continue;
    if (ready > 0) count = read(input->descriptor, buffer_reserve(&input->raw, CHUNK_BYTES), CHUNK_BYTES);
    if (count < 0 && errno != EINTR && errno != EAGAIN) {
      fail("cannot read %s: %s", input->name, strerror(errno));
    }
  }
  input->ended = count == 0;
  input->bytes_read += count;
  buffer_cut(&input->raw, input->raw.length + (size_t)count);
  if (!input->mark) take_mark(input);
  if (input->mark) decode(input);
  return true;
}

LineResult input_line(InputFile *input, bool wait, const char **line, size_t *length) {
  TextBuffer *text = &input->decoded;
  size_t end = input->taken;
  while (true) {
    if (input->after_cr && end < text->length) {
      input->after_cr = false;
      if (text->bytes[end] == '\n') input->taken = ++end;
    }
    end += strcspn(text->bytes + end, "\r\n");
    if (end < text->length ? text->bytes[end] != '\0' : input->ended) break;
    if (end < text->length) {
      end++;  // past a NUL
      continue;
    }
    drop_front(text, input->taken);
    input->taken = 0;
    end = text->length;
    if (!read_more(input, wait)) return LINE_NOT_YET;
  }
  if (input->taken == text->length) return LINE_NO_MORE;
  *line = text->bytes + input->taken;
  *line += utf8_bom_length(*line, end - input->taken);  // files are joined with their marks
  *length = (size_t)(text->bytes + end - *line);
  input->after_cr = text->bytes[end] == '\r';
  input->taken = end + (end < text->length);
  return LINE_READ;
}

double input_fraction(const InputFile *input) {
  if (!input->size) return -1;
  const size_t unread = input->mark->unit_bytes * (input->decoded.length - input->taken);
  return fmax(0, (double)input->bytes_read - (double)unread) / (double)input->size;
}

static void make_unix_lines(TextBuffer *text) {
  size_t kept = 0;
  for (const char *at = text->bytes; at < text->bytes + text->length; at++) {
    if (*at != '\r' || at[1] != '\n') text->bytes[kept++] = *at == '\r' ? '\n' : *at;
  }
  buffer_cut(text, kept);
}

TextBuffer read_text(const char *path, bool unix_lines) {
  InputFile input = input_open(path);
  while (!input.ended) read_more(&input, true);
  TextBuffer text = input.decoded;
  input.decoded = (TextBuffer){0};
  const size_t valid = utf8_valid_length(text.bytes, text.length);
  if (valid < text.length) {
    fail("%s is not valid UTF-8 at byte offset %zu (0x%02X); save it as UTF-8", input.name,
         input.mark->length + valid, (unsigned char)text.bytes[valid]);
  }
  const bool has_cr = memchr(text.bytes, '\r', text.length);
  if (has_cr && unix_lines) {
    make_unix_lines(&text);
    note("%s has CRLF or CR line endings, which were read as LF (--keep-cr keeps them)", input.name);
  } else if (has_cr) {
    note("%s has carriage returns (CRLF line endings?), and the model sees them", input.name);
  }
  input_close(&input);
  return text;
}

FileFormat format_by_name(const char *path) {
  static const char *const endings[] = {".jsonl", ".ndjson", ".json", ".csv", ".tsv"};
  const char *dot = path ? strrchr(path, '.') : NULL;
  for (size_t i = 0; dot && i < COUNT_OF(endings); i++) {
    if (!strcasecmp(dot, endings[i])) return strstr(endings[i], "json") ? FORMAT_JSON_LINES : FORMAT_TABLE;
  }
  return FORMAT_TEXT;
}

bool starts_like_json(const char *text, size_t length) {
  Scanner scanner = {text, text + length, NULL};
  scanner_mark(&scanner, '[', NULL);
  return scanner_mark(&scanner, '{', NULL) && scanner_peek(&scanner) == '"';
}

void note_records(const char *reader, const char *path, const TextBuffer *text) {
  FileFormat format = format_by_name(path);
  if (starts_like_json(text->bytes, text->length) && strstr(text->bytes, "\n{\"")) format = FORMAT_JSON_LINES;
  if (format == FORMAT_TEXT) return;
  note("%s reads %s as one plain text, not as %s; batch and score read records", reader,
       is_standard_input(path) ? "standard input" : path, format == FORMAT_TABLE ? "a table" : "JSON Lines");
}
