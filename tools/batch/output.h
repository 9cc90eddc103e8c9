// Where `batch` writes: stdout, or a file that is only ever added to and that a later run can continue.
#pragma once

#include <stdio.h>

#include "tools/common/session.h"

typedef struct {
  const char *path;  // NULL for stdout
  int descriptor;
  bool is_file;  // and not a device or a pipe
  FILE *old;     // while an earlier run's lines are read
  char *line;
  size_t capacity;
  off_t whole_bytes;  // of the lines that were read
} Output;

// Before the model is loaded, so that a file that is in the way shows at once.
Output output_open(const Arguments *arguments);
void output_close(Output *output);

// Writes the settings beside a new file, or compares an old file's.
void output_begin(const Output *output, const Arguments *arguments, minf_model *model, minf_engine *engine);

// An earlier run's next whole line, without its end. After the last, it removes a line that was cut off.
bool output_next_old(Output *output, const char **line, size_t *length);

// Empties `text`.
void output_write(const Output *output, TextBuffer *text);
