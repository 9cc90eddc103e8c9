// What the lab's three commands share.
#pragma once

#include "tools/common/session.h"
#include "tools/common/terminal.h"
#include "tools/report/report.h"

// The same results for programs and for people. `json` is an open object.
typedef struct {
  TextBuffer json, text;
} Presentation;

// Ends the object, prints the form that was asked for, writes the page if one was, and frees both.
static inline void present_finish(Presentation *out, const Arguments *arguments) {
  buffer_put(&out->json, "}\n");
  if (argument_on(arguments, "json")) {
    buffer_cut(&out->text, 0);
    buffer_put(&out->text, out->json.bytes);
  }
  write_output(&out->text);
  write_report(arguments, &out->json);
  buffer_free(&out->json);
  buffer_free(&out->text);
}

static inline void require(bool succeeded, const Error *error) {
  if (succeeded) return;
  exit_if_interrupted();
  (error->kind == ERROR_USAGE ? fail_usage : fail)("%s", error->message);
}

static inline const char *argument_or(const Arguments *arguments, const char *name, const char *fallback) {
  return argument(arguments, name) ? argument(arguments, name) : fallback;
}
