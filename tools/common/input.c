#include "tools/common/input.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include "engine/base/utf8.h"
#include "tools/common/terminal.h"

enum { CHUNK_BYTES = 1 << 16, PATIENCE_MS = 20 };

Input input_open(const char *path) {
  const bool standard = !path || !strcmp(path, "-");
  Input input = {.name = standard ? "standard input" : path,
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

void input_close(Input *input) {
  if (input->descriptor != STDIN_FILENO) close(input->descriptor);
  buffer_free(&input->raw);
  buffer_free(&input->decoded);
}

void refuse_own_output(const Input *input) {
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

static bool starts_with(const TextBuffer *text, const char *bytes, size_t count) {
  return text->length >= count && !memcmp(text->bytes, bytes, count);
}

// Mostly Latin text in UTF-16 has a NUL in every other byte, and would pass for UTF-8.
static bool looks_like_utf16(const TextBuffer *raw) {
  const size_t units = raw->length < 512 ? raw->length / 2 : 256;
  size_t zeros[2] = {0, 0};
  for (size_t i = 0; i < 2 * units; i++) zeros[i % 2] += !raw->bytes[i];
  const size_t lead = zeros[0] > zeros[1] ? zeros[0] - zeros[1] : zeros[1] - zeros[0];
  return units >= 8 && 4 * lead >= 3 * units;
}

static void refuse_other_formats(const Input *input) {
  static const struct {
    const char *start;
    size_t count;
    const char *verdict;
  } formats[] = {
      {"\xFF\xFE\0\0", 4, "UTF-32; save it as UTF-8"},
      {"\0\0\xFE\xFF", 4, "UTF-32; save it as UTF-8"},
      {"\x1F\x8B", 2, "compressed with gzip; pipe it in through zcat"},
      {"\x28\xB5\x2F\xFD", 4, "compressed with zstd; pipe it in through zstdcat"},
      {"PK\3\4", 4, "a ZIP archive or an office document; save its text as UTF-8"},
      {"PAR1\x15", 5, "a Parquet file; export it as text or JSON Lines"},
  };
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    if (starts_with(&input->raw, formats[i].start, formats[i].count)) {
      fail("%s is %s", input->name, formats[i].verdict);
    }
  }
}

static void detect_encoding(Input *input) {
  TextBuffer *raw = &input->raw;
  if (raw->length < 4 && !input->ended && !memchr(raw->bytes, '\n', raw->length)) return;
  refuse_other_formats(input);
  input->encoding = ENCODING_UTF8;
  if (starts_with(raw, "\xEF\xBB\xBF", 3)) {
    input->mark_bytes = 3;
  } else if (starts_with(raw, "\xFF\xFE", 2) || starts_with(raw, "\xFE\xFF", 2)) {
    input->encoding = raw->bytes[0] == '\xFF' ? ENCODING_UTF16_LITTLE : ENCODING_UTF16_BIG;
    input->mark_bytes = 2;
  } else if (looks_like_utf16(raw)) {
    fail("%s looks like UTF-16 without a byte-order mark; save it as UTF-8", input->name);
  }
  drop_front(raw, input->mark_bytes);
}

static int32_t utf16_unit(const Input *input, size_t at) {
  const unsigned char *pair = (const unsigned char *)input->raw.bytes + at;
  return input->encoding == ENCODING_UTF16_BIG ? pair[0] << 8 | pair[1] : pair[1] << 8 | pair[0];
}

// Returns the bytes used: all but a character whose rest is still to be read.
static size_t decode_utf16(Input *input) {
  const size_t count = input->raw.length;
  size_t at = 0;
  while (at + 2 <= count) {
    int32_t code = utf16_unit(input, at);
    const bool pair = code >> 10 == 0xD800 >> 10;
    if (pair && at + 4 > count) break;
    const int32_t low = pair ? utf16_unit(input, at + 2) : code;
    if (pair != (low >> 10 == 0xDC00 >> 10)) {
      fail("%s is not valid UTF-16: half a surrogate pair stands at byte offset %lld", input->name,
           (long long)input->bytes_read - (long long)(count - at));
    }
    if (pair) code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
    uint8_t bytes[4];
    buffer_add(&input->decoded, (const char *)bytes, (size_t)utf8proc_encode_char(code, bytes));
    at += pair ? 4 : 2;
  }
  if (input->ended && at < count) fail("%s is UTF-16 that ends within a character", input->name);
  return at;
}

// Returns false if nothing came, which only happens without `wait`.
static bool read_more(Input *input, bool wait) {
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
  if (input->encoding == ENCODING_UNKNOWN) detect_encoding(input);
  if (input->encoding == ENCODING_UTF8) {
    buffer_add(&input->decoded, input->raw.bytes, input->raw.length);
    buffer_cut(&input->raw, 0);
  } else if (input->encoding != ENCODING_UNKNOWN) {
    drop_front(&input->raw, decode_utf16(input));
  }
  return true;
}

// A CR alone ends lines only where the file's start has no LF: elsewhere it belongs to its line.
static void detect_line_end(Input *input) {
  const char *bytes = input->decoded.bytes;
  const size_t length = input->decoded.length;
  if (memchr(bytes, '\n', length)) {
    input->line_end = '\n';
  } else if (input->ended || length >= CHUNK_BYTES) {
    input->line_end = length && memchr(bytes, '\r', length - 1) ? '\r' : '\n';
  }
}

LineResult input_line(Input *input, bool wait, const char **line, size_t *length) {
  TextBuffer *text = &input->decoded;
  const char *end = NULL;
  while (!end) {
    if (!input->line_end) detect_line_end(input);
    if (input->line_end) {
      end = memchr(text->bytes + input->scanned, input->line_end, text->length - input->scanned);
      input->scanned = end ? (size_t)(end - text->bytes) + 1 : text->length;
    }
    if (end) break;
    if (input->ended) {
      if (input->taken == text->length) return LINE_NO_MORE;
      end = text->bytes + text->length;
    } else {
      drop_front(text, input->taken);
      input->scanned -= input->taken;
      input->taken = 0;
      if (!read_more(input, wait)) return LINE_NOT_YET;
    }
  }
  const char *start = text->bytes + input->taken;
  input->taken = input->scanned;
  while (end > start && end[-1] == '\r') end--;
  if (end - start >= 3 && !memcmp(start, "\xEF\xBB\xBF", 3)) start += 3;  // files joined with their marks
  *line = start;
  *length = (size_t)(end - start);
  return LINE_READ;
}

double input_fraction(const Input *input) {
  if (!input->size) return -1;
  const double unit_bytes = input->encoding == ENCODING_UTF8 ? 1 : 2;
  const double done = (double)input->bytes_read - unit_bytes * (double)(input->decoded.length - input->taken);
  return done > 0 ? done / (double)input->size : 0;
}

// Returns how many line ends it changed.
static size_t make_unix_lines(TextBuffer *text) {
  const bool only_returns = !memchr(text->bytes, '\n', text->length);
  size_t kept = 0;
  size_t changed = 0;
  for (size_t at = 0; at < text->length; at++) {
    char byte = text->bytes[at];
    if (byte == '\r' && (only_returns || text->bytes[at + 1] == '\n')) {
      at += !only_returns;
      byte = '\n';
      changed++;
    }
    text->bytes[kept++] = byte;
  }
  buffer_cut(text, kept);
  return changed;
}

TextBuffer read_text(const char *path, bool unix_lines) {
  Input input = input_open(path);
  while (!input.ended) read_more(&input, true);
  TextBuffer text = input.decoded;
  input.decoded = (TextBuffer){0};
  const size_t valid = utf8_valid_length(text.bytes, text.length);
  if (valid < text.length) {
    fail("%s is not valid UTF-8 at byte offset %zu (0x%02X); save it as UTF-8", input.name,
         input.mark_bytes + valid, (unsigned char)text.bytes[valid]);
  }
  if (unix_lines && make_unix_lines(&text)) {
    note("%s has CRLF or CR line endings, which were read as LF (--keep-cr keeps them)", input.name);
  } else if (!unix_lines && memchr(text.bytes, '\r', text.length)) {
    note("%s has carriage returns (CRLF line endings?), and the model sees them", input.name);
  }
  input_close(&input);
  return text;
}

bool is_json_lines(const char *path) {
  const char *dot = path ? strrchr(path, '.') : NULL;
  return dot && (!strcasecmp(dot, ".jsonl") || !strcasecmp(dot, ".ndjson") || !strcasecmp(dot, ".json"));
}
