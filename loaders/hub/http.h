// Requests to the hub through libcurl. Redirects are followed here, so that one place decides who sees the
// token.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"
#include "loaders/hub/names.h"

typedef struct Http Http;

enum { HTTP_FIELD_BYTES = NAME_MAX_BYTES + 8 };  // so that a field that was cut is no valid name

// A response's header fields as sent, or empty.
typedef struct {
  long status;
  long wait_s;     // that the server asks for before another try, or -1
  bool had_token;  // in the request that this answers
  char error_code[HTTP_FIELD_BYTES], error_message[HTTP_FIELD_BYTES];  // the message is made printable
  char etag[HTTP_FIELD_BYTES], length[HTTP_FIELD_BYTES], range[HTTP_FIELD_BYTES], location[HTTP_FIELD_BYTES];
  char retry_after[HTTP_FIELD_BYTES], rate_limit[HTTP_FIELD_BYTES];
  // These last through redirects.
  char commit[HTTP_FIELD_BYTES], linked_etag[HTTP_FIELD_BYTES], linked_size[HTTP_FIELD_BYTES];
} HttpResponse;

// Either function ends the request by failing.
typedef struct {
  bool (*receive)(void *context, const char *bytes, size_t count, Error *error);  // the body of a 200 or 206
  bool (*tick)(void *context, Error *error);                                      // at least once a second
  void *context;
} HttpListener;

Http *http_open(Error *error);
void http_close(Http *http);

// "scheme://host:port" of the hub, and whether it has answered yet.
const char *http_hub(const Http *http);
bool http_hub_answered(const Http *http);

// The variable or file that the token came from, or NULL without one.
const char *http_token_source(const Http *http);

// Asks about ENDPOINT/path, following redirects but the one to the file's storage. Any status is a success.
bool http_head(Http *http, HttpResponse *response, const char *path, const HttpListener *listener,
               Error *error);

// Gets what the last http_head found, from byte `offset`, following every redirect. `response` is filled
// before the body arrives.
bool http_get(Http *http, HttpResponse *response, uint64_t offset, const HttpListener *listener,
              Error *error);
