// `mini-infer serve`, with allocations that fail when a test says so. The file $MINF_FAULTS holds two ints,
// which the test shares: how many allocations succeed before the first failure, and how many then fail.
#include <event2/event.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tools/common/arguments.h"
#include "tools/common/terminal.h"

extern const Command serve_command;

static struct { atomic_int passes, failures; } * faults;

static bool fails(void) { return faults && faults->passes-- <= 0 && faults->failures-- > 0; }

// glibc's checked vasprintf, which _FORTIFY_SOURCE calls in place of the plain one.
typedef int CheckedPrint(char **out, int flag, const char *format, va_list arguments);
CheckedPrint __real___vasprintf_chk, __wrap___vasprintf_chk;
#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function
WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(realloc);
WRAPPED(vasprintf);

void *__wrap_malloc(size_t bytes) { return fails() ? NULL : __real_malloc(bytes); }
void *__wrap_calloc(size_t count, size_t bytes) { return fails() ? NULL : __real_calloc(count, bytes); }
void *__wrap_realloc(void *old, size_t bytes) { return fails() ? NULL : __real_realloc(old, bytes); }

int __wrap_vasprintf(char **out, const char *format, va_list arguments) {
  return fails() ? -1 : __real_vasprintf(out, format, arguments);
}

int __wrap___vasprintf_chk(char **out, int flag, const char *format, va_list arguments) {
  return fails() ? -1 : __real___vasprintf_chk(out, flag, format, arguments);
}

int main(int count, char **words) {
  const char *path = getenv("MINF_FAULTS");
  if (count < 2 || !path) fail_usage("usage: MINF_FAULTS=FILE serve_with_faults serve [MODEL] [FLAGS]");
  faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
  if (faults == MAP_FAILED) return EXIT_FAILURE;
  // libevent is spared: 2.1's evhttp_request_new does not survive a failure of its own.
  event_set_mem_functions(__real_malloc, __real_realloc, free);
  buffer_on_failure = fail_out_of_memory;  // as in the program
  Arguments arguments = arguments_parse((const Command *const[]){&serve_command, NULL}, words + 1);
  const int status = serve_command.run(&arguments);
  arguments_free(&arguments);
  return status;
}
