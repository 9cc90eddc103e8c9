// Text files as people save them: UTF-8, unless a byte-order mark names UTF-16 or UTF-32. Nothing is guessed.
#pragma once

#include <iconv.h>

#include "tools/common/format.h"

typedef struct {
  const char *encoding, *bytes;
  size_t length, unit_bytes;
} ByteOrderMark;

typedef struct {
  const char *name;  // for messages
  int descriptor;
  int64_t size, bytes_read;   // the size is 0 for a pipe
  const ByteOrderMark *mark;  // NULL until the first bytes have come
  iconv_t converter;          // NULL for UTF-8
  bool ended, has_nul;
  bool after_cr;       // the last line ended with a CR, to which an LF may still belong
  TextBuffer raw;      // read, and not yet decoded
  TextBuffer decoded;  // UTF-8, not yet validated
  size_t taken;        // of `decoded`, as lines
} InputFile;

// A path of "-" or NULL is standard input. Any failure, here or later, ends the program.
InputFile input_open(const char *path);
void input_close(InputFile *input);

// Fails if stdout is the input file: results appended to it would be read again, without end.
void refuse_own_output(const InputFile *input);

typedef enum { LINE_READ, LINE_NOT_YET, LINE_NO_MORE } LineResult;

// The next line without its LF, CRLF or CR, valid until the next call and not validated. Unless told to
// `wait`, it gives up on a pipe or terminal that stays silent for a moment.
LineResult input_line(InputFile *input, bool wait, const char **line, size_t *length);

// The share of the file that was taken as lines, or -1 if its size is unknown.
double input_fraction(const InputFile *input);

// A whole file as valid UTF-8. With `unix_lines` its line ends become '\n'.
TextBuffer read_text(const char *path, bool unix_lines);

typedef enum { FORMAT_TEXT, FORMAT_JSON_LINES, FORMAT_TABLE } FileFormat;

// By the ending of `path`, which may be NULL.
FileFormat format_by_name(const char *path);

// Whether the text starts as a JSON object does, or a list of them.
bool starts_like_json(const char *text, size_t length);

// Says so if what `reader` takes as one text seems to be a file of records.
void note_records(const char *reader, const char *path, const TextBuffer *text);
