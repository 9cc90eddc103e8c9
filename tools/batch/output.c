#include "tools/batch/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "tools/batch/settings.h"
#include "tools/common/terminal.h"

static _Noreturn void fail_writing(const Output *output) {
  fail("cannot write %s: %s", output->path, strerror(errno));
}

Output output_open(const Arguments *arguments) {
  Output output = {.path = argument(arguments, "output"), .descriptor = STDOUT_FILENO};
  const bool resumes = argument_on(arguments, "resume");
  if (!output.path && resumes) fail_usage("--resume needs the --output that it is to continue");
  if (!output.path) return output;
  if (path_has_suffix(output.path, ".csv") || path_has_suffix(output.path, ".tsv"))
    note("%s gets JSON Lines, as batch writes no tables", output.path);
  struct stat status;
  output.descriptor = open(output.path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (output.descriptor < 0 || fstat(output.descriptor, &status) != 0) fail_writing(&output);
  output.is_file = S_ISREG(status.st_mode) && strncmp(output.path, "/dev/std", 8) != 0;
  if (!output.is_file && resumes) fail_usage("--resume needs an --output that is a regular file");
  if (!output.is_file) return output;
  // Some file systems have no locks, and there it goes without.
  if (flock(output.descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("another process is writing %s", output.path);
  if (lseek(output.descriptor, 0, SEEK_END) == 0) return output;
  if (!resumes) fail("%s exists already; --resume continues it, or else remove it", output.path);
  output.old = fopen(output.path, "re");
  if (!output.old) fail("cannot read %s: %s", output.path, strerror(errno));
  return output;
}

void output_close(Output *output) {
  if (output->path && close(output->descriptor) != 0) fail_writing(output);
  free(output->line);
}

void output_begin(const Output *output, const Arguments *arguments, minf_model *model, minf_engine *engine) {
  if (!output->is_file) return;
  TextBuffer path = {0};
  buffer_format(&path, "%s.settings", output->path);
  (output->old ? settings_compare : settings_write)(path.bytes, arguments, model, engine);
  buffer_free(&path);
}

bool output_next_old(Output *output, const char **line, size_t *length) {
  if (!output->old) return false;
  const ssize_t count = getline(&output->line, &output->capacity, output->old);
  if (count > 0 && output->line[count - 1] == '\n') {
    output->whole_bytes += count;
    *line = output->line;
    *length = (size_t)count - 1;
    return true;
  }
  if (!feof(output->old)) fail("cannot read %s: %s", output->path, strerror(errno));
  fclose(output->old);
  output->old = NULL;
  if (count > 0 && ftruncate(output->descriptor, output->whole_bytes) != 0) fail_writing(output);
  if (count > 0) note("the last line of %s was cut off, and is dropped", output->path);
  return false;
}

void output_write(const Output *output, TextBuffer *text) {
  if (!output->path) write_output(text);
  if (text->length && !file_write_all(output->descriptor, text->bytes, text->length)) fail_writing(output);
  buffer_cut(text, 0);
}
