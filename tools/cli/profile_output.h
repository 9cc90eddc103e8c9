// An engine's profile as a table, as JSON, and as a trace for Perfetto.
#pragma once

#include "tools/common/session.h"

#define TRACE_FLAG \
  { "trace", STRING("FILE"), "", "Write every kernel call as Chrome trace-event JSON, for Perfetto." }

static inline bool wants_profile(const Arguments *arguments) {
  return argument_on(arguments, "profile") || argument(arguments, "trace");
}

// Slowest kernel first. `bold` is for a table that goes to stdout.
void add_profile_table(TextBuffer *out, json_object *profile, bool bold);
void emit_profile(TextBuffer *json, const char *key, json_object *profile);

// Start from {0}. Each profile becomes a track of its own.
typedef struct {
  TextBuffer events;
  int tracks;
} Trace;

void trace_add(Trace *trace, const char *title, json_object *profile);
// Writes the file that --trace names, if any, and frees the trace.
void trace_finish(Trace *trace, const Arguments *arguments);
