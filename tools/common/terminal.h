// The program's dealings with its user: output, messages, progress, Ctrl-C and the ways in which it ends.
#pragma once

#include "engine/base/clock.h"
#include "tools/common/format.h"

enum { EXIT_USAGE = 2 };

// Writes `text` to stdout and empties it. A closed pipe ends the program quietly, any other error loudly.
void write_output(TextBuffer *text);

// One line on stderr, with control characters made visible. `note` puts the program's name before it.
__attribute__((format(printf, 1, 2))) void report(const char *format, ...);
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

// These print an error and end the program, with the status 1 or EXIT_USAGE.
__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);
__attribute__((format(printf, 1, 2))) _Noreturn void fail_usage(const char *format, ...);
_Noreturn void fail_out_of_memory(void);

// `count` zeroed items, or the end of the program.
void *new_items(size_t count, size_t item_bytes);

// Whether `stream` is a terminal on which NO_COLOR and TERM allow colour.
bool has_color(int stream);

// From here on a first Ctrl-C only sets interrupted(), and a second kills the program. Calling it
// again forgets the first.
void catch_interrupts(void);
bool interrupted(void);
// Ends the program as the signal would have, so that a shell stops its loop too.
void exit_if_interrupted(void);

// A line on stderr that redraws itself, if that is a terminal. Start from {0}.
typedef struct {
  double due;  // of the next drawing
  bool drawn;
} Progress;

// `fraction` is negative where the total is unknown. Cheap enough to call for every step.
__attribute__((format(printf, 3, 4))) void progress_show(Progress *progress, double fraction,
                                                         const char *format, ...);
void progress_clear(Progress *progress);
