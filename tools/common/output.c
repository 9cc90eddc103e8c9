#include "tools/common/output.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/common/terminal.h"

static bool same_file(const char *a, const char *b) {
  struct stat first, second;
  return !strcmp(a, b) || (stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
                           first.st_ino == second.st_ino);
}

static void check_output_file(const Arguments *arguments, const char *name) {
  const char *path = argument(arguments, name);
  if (!path) return;
  if (!*path || !strcmp(path, "-")) fail_usage("--%s needs a file's name", name);
  for (const Setting *other = arguments->settings; other < arguments->settings + arguments->count; other++) {
    if (strcmp(other->flag.name, name) != 0 && !strcmp(other->flag.values, "FILE") &&
        same_file(path, other->values[0])) {
      fail_usage("--%s and --%s name the same file, %s", name, other->flag.name, path);
    }
  }
  struct stat status;
  const bool exists = stat(path, &status) == 0;
  if (path[strlen(path) - 1] == '/' || (exists && S_ISDIR(status.st_mode)))
    fail("%s is a folder; --%s names a file", path, name);
  if (!exists && errno != ENOENT) fail("cannot write %s: %s", path, strerror(errno));
  if (access(exists ? path : dirname(strdupa(path)), W_OK) != 0)
    fail("cannot write %s: %s", path, strerror(errno));
}

void check_output_files(const Arguments *arguments) {
  check_output_file(arguments, "html");
  check_output_file(arguments, "trace");
  check_output_file(arguments, "output");
}

void write_output_file(const char *path, const TextBuffer *text) {
  if (text->failed) fail_out_of_memory();
  FILE *file = fopen(path, "we");
  if (!file || fwrite(text->bytes, 1, text->length, file) < text->length || fclose(file) != 0) {
    fail("cannot write %s: %s", path, strerror(errno));
  }
}
