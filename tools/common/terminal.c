#include "tools/common/terminal.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/utf8.h"

#define ERASE_REST_OF_LINE "\033[K"
#define OUT_OF_MEMORY "mini-infer: error: out of memory\n"

// A signal handler has nowhere else to write.
static volatile sig_atomic_t interrupt_seen;

static void write_stderr(const char *string) { file_write_all(STDERR_FILENO, string, strlen(string)); }

static _Noreturn void die_by(int number) {
  signal(number, SIG_DFL);
  raise(number);
  _exit(128 + number);
}

void write_output(TextBuffer *text) {
  if (text->failed) fail_out_of_memory();
  if (!file_write_all(STDOUT_FILENO, text->bytes, text->length)) {
    if (errno == EPIPE) die_by(SIGPIPE);
    fail("cannot write to standard output: %s", strerror(errno));
  }
  buffer_cut(text, 0);
}

static bool takes_escapes(int stream) {
  const char *name = getenv("TERM");
  return isatty(stream) && !(name && !strcmp(name, "dumb"));
}

bool has_color(int stream) {
  const char *refused = getenv("NO_COLOR");
  return takes_escapes(stream) && !(refused && *refused);
}

// Progress leaves the cursor at the start of its line, so erasing from there on harms no other text.
__attribute__((format(printf, 2, 0))) static void print_line(const char *prefix, const char *format,
                                                             va_list arguments) {
  char message[4096];
  vsnprintf(message, sizeof message, format, arguments);
  TextBuffer line = {0};
  buffer_format(&line, "%s%s", takes_escapes(STDERR_FILENO) ? ERASE_REST_OF_LINE : "", prefix);
  add_visible(&line, message, strlen(message));
  buffer_put(&line, "\n");
  write_stderr(line.failed ? OUT_OF_MEMORY : line.bytes);
  buffer_free(&line);
}

#define PRINT_LINE(prefix, format)         \
  do {                                     \
    va_list arguments;                     \
    va_start(arguments, format);           \
    print_line(prefix, format, arguments); \
    va_end(arguments);                     \
  } while (0)

static const char *error_label(void) {
  return has_color(STDERR_FILENO) ? "mini-infer: \033[1;31merror:\033[0m " : "mini-infer: error: ";
}

void report(const char *format, ...) { PRINT_LINE("", format); }
void note(const char *format, ...) { PRINT_LINE("mini-infer: ", format); }

// No output is buffered, and exit handlers must not run while the library's threads still work: so _exit.
void fail(const char *format, ...) {
  PRINT_LINE(error_label(), format);
  _exit(EXIT_FAILURE);
}

void fail_usage(const char *format, ...) {
  PRINT_LINE(error_label(), format);
  _exit(EXIT_USAGE);
}

void fail_out_of_memory(void) {
  write_stderr(OUT_OF_MEMORY);
  _exit(EXIT_FAILURE);
}

void *new_items(size_t count, size_t item_bytes) {
  void *items = calloc(count ? count : 1, item_bytes);
  if (!items) fail_out_of_memory();
  return items;
}

static void on_interrupt(int number) {
  (void)number;
  interrupt_seen = 1;
}

void catch_interrupts(void) {
  // Without SA_RESTART, so that a read that waits for input returns.
  const struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = (int)SA_RESETHAND};
  interrupt_seen = 0;
  sigaction(SIGINT, &action, NULL);
}

bool interrupted(void) { return interrupt_seen; }

void exit_if_interrupted(void) {
  if (!interrupt_seen) return;
  note("interrupted");
  die_by(SIGINT);
}

void progress_show(Progress *progress, double fraction, const char *format, ...) {
  const double now = seconds_now();
  if (now < progress->due) return;
  progress->due = now + 0.1;
  if (!takes_escapes(STDERR_FILENO)) return;

  char message[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);

  TextBuffer line = {0};
  if (fraction >= 0) {
    const int percent = fraction < 1 ? (int)(100 * fraction) : 100;
    buffer_format(&line, "[%-20.*s] %3d%%  ", percent / 5, "====================", percent);
  }
  add_visible(&line, message, strlen(message));
  struct winsize size = {0};  // a line that wraps cannot be redrawn
  const size_t room = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col - 1U : 79;
  if (line.length > room) buffer_cut(&line, utf8_valid_length(line.bytes, room));
  buffer_put(&line, ERASE_REST_OF_LINE "\r");
  if (!line.failed) write_stderr(line.bytes);
  buffer_free(&line);
  progress->drawn = true;
}

void progress_clear(Progress *progress) {
  if (progress->drawn) write_stderr(ERASE_REST_OF_LINE);
  progress->drawn = false;
}
