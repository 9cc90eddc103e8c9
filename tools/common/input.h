// Text files as people save them: UTF-8 with or without a byte-order mark, or UTF-16 with one.
#pragma once

#include "tools/common/format.h"

typedef enum { ENCODING_UNKNOWN, ENCODING_UTF8, ENCODING_UTF16_LITTLE, ENCODING_UTF16_BIG } Encoding;

typedef struct {
  const char *name;  // for messages
  int descriptor;
  int64_t size, bytes_read;  // the size is 0 for a pipe
  Encoding encoding;
  size_t mark_bytes;  // of the byte-order mark
  char line_end;      // '\n', or '\r' in a file that has only those; 0 until known
  bool ended;
  TextBuffer raw;      // read, and not yet decoded
  TextBuffer decoded;  // UTF-8, not yet validated
  size_t taken;        // of `decoded`, as lines
  size_t scanned;      // of `decoded`, in the search for a line's end
} Input;

// A path of "-" or NULL is standard input. Any failure, here or later, ends the program.
Input input_open(const char *path);
void input_close(Input *input);

// Fails if stdout is the input file: results appended to it would be read again, without end.
void refuse_own_output(const Input *input);

typedef enum { LINE_READ, LINE_NOT_YET, LINE_NO_MORE } LineResult;

// The next line without its ending, valid until the next call and not validated. Unless told to `wait`, it
// gives up on a pipe or terminal that stays silent for a moment.
LineResult input_line(Input *input, bool wait, const char **line, size_t *length);

// The share of the file that was taken as lines, or -1 if its size is unknown.
double input_fraction(const Input *input);

// A whole file as valid UTF-8. With `unix_lines` its line ends become '\n'.
TextBuffer read_text(const char *path, bool unix_lines);

// Whether `path`, which may be NULL, is named like JSON Lines.
bool is_json_lines(const char *path);
