// Failures as values. A function that can fail takes an Error last, and returns false or NULL after filling
// it.
#pragma once

#include <stdbool.h>

typedef enum {
  ERROR_NONE,
  ERROR_USAGE,        // a wrong option or call
  ERROR_INPUT,        // a prompt or text that the model cannot take
  ERROR_FILE,         // a file that is missing, unreadable or malformed
  ERROR_UNSUPPORTED,  // well-formed, but not implemented
  ERROR_NETWORK,      // the hub is out of reach
  ERROR_MEMORY,
  ERROR_DEVICE,
  ERROR_NUMERIC,  // a weight or logit that is not finite
  ERROR_CANCELLED,
} ErrorKind;

enum { ERROR_MESSAGE_BYTES = 1024 };

typedef struct {
  ErrorKind kind;
  char message[ERROR_MESSAGE_BYTES];  // names the file or field, and the remedy
} Error;

__attribute__((format(printf, 3, 4))) void error_set(Error *error, ErrorKind kind, const char *format, ...);

// Puts "PREFIX: " before the message, so that a caller can name the file that its callee was reading.
__attribute__((format(printf, 2, 3))) void error_prefix(Error *error, const char *format, ...);

// `return FAIL(error, kind, ...)` fills the error and returns false. As a macro, analysers see that value.
#define FAIL(...) (error_set(__VA_ARGS__), false)

// Receives things that a user should know but that are no failure. `report` may be NULL.
typedef struct {
  void (*report)(void *context, const char *message);
  void *context;
} Notices;

__attribute__((format(printf, 2, 3))) void notice(const Notices *notices, const char *format, ...);
