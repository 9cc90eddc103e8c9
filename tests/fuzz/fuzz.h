// What every fuzz target defines and uses.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Unlike assert, it stays on in release builds.
#define REQUIRE(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

// Messages reach terminals, so no control character of a file may reach a message.
static inline void check_message(void *context, const char *message) {
  (void)context;
  REQUIRE(*message);
  for (; *message; message++) REQUIRE((uint8_t)*message >= ' ' && *message != 0x7F);
}

static inline void check_refusal(const Error *error, const char *file) {
  check_message(NULL, error->message);
  REQUIRE(error->kind != ERROR_NONE);
  REQUIRE(error->kind == ERROR_MEMORY || strstr(error->message, file));
}
