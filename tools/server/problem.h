// Why a request fails, in the form of OpenAI's errors.
#pragma once

#include "engine/base/json_writer.h"
#include "engine/base/memory.h"
#include "engine/include/mini_infer.h"

// Start from {0}. The first problem counts, and later ones are dropped.
typedef struct {
  int status;                // of HTTP; 0 while there is no problem
  const char *param, *code;  // constants, or NULL
  char message[512];
  const char *format_option, *format_param;  // the library's name for the reply's format, and the client's
} Problem;

__attribute__((format(printf, 5, 6))) void problem_set(Problem *problem, int status, const char *param,
                                                       const char *code, const char *format, ...);

// These two are false: a 400 that blames the field `param`, and any other status.
#define BAD_INPUT(problem, param, ...) (problem_set(problem, 400, param, NULL, __VA_ARGS__), false)
#define REFUSE(problem, status, code, ...) (problem_set(problem, status, NULL, code, __VA_ARGS__), false)

// Whether a library call succeeded. If not, its message becomes the problem, with the client's name for a
// format.
bool succeeded(Problem *problem, const char *param, minf_status status);

// These leave a 500 where memory has run out: for `count` zeroed items, and for a buffer that lacks bytes.
void *request_items(size_t count, size_t item_bytes, Problem *problem);
bool is_whole(const TextBuffer *buffer, Problem *problem);

// {"error": {...}}
void add_problem(TextBuffer *json, const Problem *problem);

// A string, or null for NULL.
void emit_optional(TextBuffer *json, const char *key, const char *string);
