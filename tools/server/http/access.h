// Who may use the server: whoever has its key, or without one, programs and the pages of origins that it
// trusts.
#pragma once

#include <event2/http.h>

#include "tools/server/problem.h"

typedef struct {
  TextBuffer key;  // empty if there is none
  bool on_loopback;
  TextBuffer names;    // of this machine, in lower case, each with a space after it
  TextBuffer origins;  // of --cors, likewise
} Access;

// `host` is a name or an address as a URL has it, with or without a port.
bool is_loopback(const char *host);

// Adds "*", or an origin in the form that browsers send. False if it is neither.
bool access_add_origin(Access *access, const char *origin);
void access_add_name(Access *access, const char *name);
void access_free(Access *access);

// Gives the answer CORS headers if the request's origin was added. Returns whether it is then a preflight,
// whose whole answer they are.
bool add_cors_headers(const Access *access, struct evhttp_request *request);

// A request that does not `need_key` passes wherever there is one.
bool check_access(const Access *access, const struct evkeyvalq *headers, bool needs_key, Problem *problem);
