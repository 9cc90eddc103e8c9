// Who may use the server: whoever has its key, or without one, programs but not web pages.
#pragma once

#include <event2/http.h>

#include "tools/server/problem.h"

typedef struct {
  TextBuffer key;  // empty if there is none
  bool on_loopback;
} Access;

// `host` is a name or an address as a URL has it, with or without a port.
bool is_loopback(const char *host);

bool check_access(const Access *access, const struct evkeyvalq *headers, Problem *problem);
