#include "loaders/hub/http.h"

#include <curl/curl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "engine/base/dl.h"
#include "engine/base/memory.h"
#include "loaders/hub/settings.h"
#include "loaders/json.h"

enum { MAX_REDIRECTS = 10, CONNECT_TIMEOUT_S = 10, ORIGIN_BYTES = 320, RECEIVE_BUFFER_BYTES = 1 << 18 };

// libcurl, opened when a download needs it: loading it and the thirty libraries beneath it would add 6 ms to
// every start, and a machine that downloads nothing need not have it.
// clang-format off
#define LIBCURL_FUNCTIONS(X) \
  X(global_init) X(easy_init) X(easy_cleanup) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror) \
  X(url) X(url_cleanup) X(url_set) X(url_get) X(free) X(getdate)
// clang-format on

typedef struct {
#define DECLARE(name) __typeof__(curl_##name) *(name);
  LIBCURL_FUNCTIONS(DECLARE)
#undef DECLARE
} Libcurl;

struct Http {
  Libcurl curl;
  CURL *handle;  // keeps connections alive between files
  NetworkSettings settings;
  char hub[ORIGIN_BYTES];
  bool answered;
  char *url;  // of the next request
  char reason[CURL_ERROR_SIZE];
};

// One request, as libcurl's callbacks see it.
typedef struct {
  HttpResponse *response;
  const HttpListener *listener;
  Error *error;
  bool stopped;  // by the listener, which has filled `error`
} Exchange;

static bool load_libcurl(Libcurl *curl, Error *error) {
  void *library = dl_open("libcurl.so.4", NULL);
  if (!library) library = dl_open("libcurl-gnutls.so.4", NULL);
  if (!library)
    return FAIL(error, ERROR_NETWORK,
                "downloading needs libcurl.so.4, which did not load; install curl, or give a model's folder");
#define SYMBOL(name) {"curl_" #name, (void *)&curl->name},
  const DlSymbol symbols[] = {LIBCURL_FUNCTIONS(SYMBOL)};
  const char *lacking = dl_bind(library, symbols, COUNT_OF(symbols));
  if (lacking)
    return FAIL(error, ERROR_NETWORK, "downloading needs libcurl 7.62 or later, and this one lacks %s",
                lacking);

  static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;  // libcurl has its own only since 7.84
  pthread_mutex_lock(&starting);
  const CURLcode code = curl->global_init(CURL_GLOBAL_DEFAULT);
  pthread_mutex_unlock(&starting);
  return code == CURLE_OK ||
         FAIL(error, ERROR_NETWORK, "libcurl did not start: %s", curl->easy_strerror(code));
}

// Also fails for anything but HTTP and HTTPS, so that no redirect leads to a file or another protocol.
static bool find_origin(char out[ORIGIN_BYTES], const Libcurl *curl, const char *url) {
  CURLU *parts = curl->url();
  char *scheme = NULL, *host = NULL, *port = NULL;
  const bool ok = parts && !curl->url_set(parts, CURLUPART_URL, url, 0) &&
                  !curl->url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
                  !curl->url_get(parts, CURLUPART_HOST, &host, 0) &&
                  !curl->url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
                  (strcmp(scheme, "https") == 0 || strcmp(scheme, "http") == 0) &&
                  snprintf(out, ORIGIN_BYTES, "%s://%s:%s", scheme, host, port) < ORIGIN_BYTES;
  curl->free(scheme);
  curl->free(host);
  curl->free(port);
  curl->url_cleanup(parts);
  return ok;
}

// Copies the value if `line` is the field `name`.
static void read_field(char out[HTTP_FIELD_BYTES], const char *name, const char *line, size_t length) {
  size_t start = strlen(name);
  if (length < start || strncasecmp(line, name, start) != 0) return;
  while (start < length && (unsigned char)line[start] <= ' ') start++;
  while (length > start && (unsigned char)line[length - 1] <= ' ') length--;
  length = length - start < HTTP_FIELD_BYTES ? length - start : HTTP_FIELD_BYTES - 1;
  memcpy(out, line + start, length);
  out[length] = '\0';
}

static size_t on_header(const char *line, size_t one, size_t length, void *context) {
  HttpResponse *response = ((Exchange *)context)->response;
  char status[HTTP_FIELD_BYTES] = "";
  read_field(status, "HTTP/", line, length);
  if (status[0]) {  // "1.1 200 OK" opens a new response
    memset(response, 0, offsetof(HttpResponse, commit));
    response->status = strtol(status + strcspn(status, " "), NULL, 10);
  }
  read_field(response->commit, "X-Repo-Commit:", line, length);
  read_field(response->linked_etag, "X-Linked-Etag:", line, length);
  read_field(response->linked_size, "X-Linked-Size:", line, length);
  read_field(response->error_code, "X-Error-Code:", line, length);
  read_field(response->error_message, "X-Error-Message:", line, length);
  read_field(response->retry_after, "Retry-After:", line, length);
  read_field(response->rate_limit, "RateLimit:", line, length);
  read_field(response->etag, "ETag:", line, length);
  read_field(response->length, "Content-Length:", line, length);
  read_field(response->range, "Content-Range:", line, length);
  read_field(response->location, "Location:", line, length);
  return one * length;
}

static size_t on_body(const char *bytes, size_t one, size_t count, void *context) {
  Exchange *exchange = context;
  const long status = exchange->response->status;
  if (!exchange->stopped && (status == 200 || status == 206))
    exchange->stopped =
        !exchange->listener->receive(exchange->listener->context, bytes, count, exchange->error);
  return exchange->stopped ? 0 : one * count;
}

static int on_tick(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
  (void)to_get;
  (void)got;
  (void)to_send;
  (void)sent;
  Exchange *exchange = context;
  if (!exchange->stopped)
    exchange->stopped = !exchange->listener->tick(exchange->listener->context, exchange->error);
  return exchange->stopped;
}

#define SET(option, value) (http->curl.easy_setopt(http->handle, CURLOPT_##option, value) == CURLE_OK)

static bool configure(Http *http, Error *error) {
  if (!find_origin(http->hub, &http->curl, http->settings.endpoint))
    return FAIL(error, ERROR_USAGE, "HF_ENDPOINT must be a URL that starts with https:// or http://");
  http->handle = http->curl.easy_init();
  const char *certificates = http->settings.certificates;
  return (http->handle && SET(NOSIGNAL, 1L) && SET(USERAGENT, "mini-infer") &&
          SET(ERRORBUFFER, http->reason) && SET(CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S) &&
          SET(LOW_SPEED_LIMIT, 1L) && SET(BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES) &&
          SET(SUPPRESS_CONNECT_HEADERS, 1L) && SET(HEADERFUNCTION, on_header) &&
          SET(WRITEFUNCTION, on_body) && SET(XFERINFOFUNCTION, on_tick) && SET(NOPROGRESS, 0L) &&
          (!certificates || SET(CAINFO, certificates))) ||
         FAIL(error, ERROR_NETWORK, "libcurl could not be set up");
}

Http *http_open(Error *error) {
  Http *http = allocate(1, sizeof *http, error);
  if (http && settings_network(&http->settings, error) && load_libcurl(&http->curl, error) &&
      configure(http, error))
    return http;
  http_close(http);
  return NULL;
}

void http_close(Http *http) {
  if (!http) return;
  if (http->handle) http->curl.easy_cleanup(http->handle);
  free(http->url);
  free(http);
}

const char *http_hub(const Http *http) { return http->hub; }
bool http_hub_answered(const Http *http) { return http->answered; }

const char *http_token_source(const Http *http) {
  return http->settings.token[0] ? http->settings.token_source : NULL;
}

// Retry-After is seconds or a date. RateLimit lists policies as "NAME";r=REQUESTS_LEFT;t=SECONDS_LEFT, and
// comes with any answer.
static long asked_wait(const Http *http, const HttpResponse *response) {
  const char *after = response->retry_after;
  if (after[0] >= '0' && after[0] <= '9') return strtol(after, NULL, 10);
  const time_t date = after[0] ? http->curl.getdate(after, NULL) : -1, now = time(NULL);
  if (date >= 0) return date > now ? date - now : 1;
  const char *spent = strstr(response->rate_limit, "r=0");
  const char *reset = strstr(spent ? spent : response->rate_limit, "t=");
  const long seconds = response->status == 429 && reset ? strtol(reset + 2, NULL, 10) : -1;
  return seconds >= 0 && seconds < LONG_MAX ? seconds + 1 : -1;  // the count is rounded down
}

static void clean_message(char *message, const char *token) {
  for (char *at = NULL; token[0] && (at = strstr(message, token)) != NULL;) memset(at, '\n', strlen(token));
  for (; *message; message++)
    if (*message < ' ' || *message > '~') *message = '?';
}

// Messages name the origin alone: the rest of a URL may hold a password or a signature.
static bool send_request(Http *http, Exchange *exchange) {
  char origin[ORIGIN_BYTES];
  if (!find_origin(origin, &http->curl, http->url))
    return FAIL(exchange->error, ERROR_FILE, "%s redirects to something that is not an HTTP URL", http->hub);
  char authorization[TOKEN_MAX_BYTES + 32];
  snprintf(authorization, sizeof authorization, "Authorization: Bearer %s", http->settings.token);
  struct curl_slist token = {.data = authorization}, headers = {.data = "Accept-Encoding: identity"};
  if (http->settings.token[0] && strcasecmp(origin, http->hub) == 0) headers.next = &token;

  const bool ready = SET(URL, http->url) && SET(HTTPHEADER, &headers) && SET(HEADERDATA, exchange) &&
                     SET(WRITEDATA, exchange) && SET(XFERINFODATA, exchange);
  const CURLcode code = ready ? http->curl.easy_perform(http->handle) : CURLE_OUT_OF_MEMORY;
  http->answered |= exchange->response->status != 0;
  if (exchange->stopped) return false;
  HttpResponse *response = exchange->response;
  response->had_token = headers.next != NULL;
  response->wait_s = asked_wait(http, response);
  clean_message(response->error_message, http->settings.token);
  if (code == CURLE_OK) return true;
  const bool untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  return FAIL(exchange->error, ERROR_NETWORK, "cannot reach %s: %s; %s", json_excerpt(origin).text,
              json_excerpt(http->reason[0] ? http->reason : http->curl.easy_strerror(code)).text,
              untrusted ? "set SSL_CERT_FILE to the certificates that your network needs"
                        : "check the network, https_proxy and HF_ENDPOINT");
}

static bool set_url(Http *http, char *url) {
  free(http->url);
  http->url = url;
  return url;
}

static bool is_relative(const char *location) {
  return strncmp(location, "//", 2) != 0 && location[strcspn(location, ":/?#")] != ':';
}

// The redirect to a file's storage describes the file, and the storage may not. One that describes nothing
// leads from a mirror to the hub, or to the model's new name.
static bool leads_to_storage(const HttpResponse *response) {
  return !is_relative(response->location) &&
         (response->linked_etag[0] || (response->commit[0] && response->etag[0]));
}

// Leaves http->url at the last place named, followed or not.
static bool follow(Http *http, bool head, uint64_t offset, Exchange *exchange) {
  char range[32];
  snprintf(range, sizeof range, "%llu-", (unsigned long long)offset);
  if (!(head ? SET(NOBODY, 1L) : SET(HTTPGET, 1L)) || !SET(RANGE, offset ? range : NULL) ||
      !SET(LOW_SPEED_TIME, head ? http->settings.head_timeout_s : http->settings.get_timeout_s))
    return FAIL(exchange->error, ERROR_MEMORY, "out of memory in libcurl");
  *exchange->response = (HttpResponse){0};
  for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
    if (!send_request(http, exchange)) return false;
    char *next = NULL;
    if (http->curl.easy_getinfo(http->handle, CURLINFO_REDIRECT_URL, &next) != CURLE_OK || !next) return true;
    if (!set_url(http, format_text(exchange->error, "%s", next))) return false;
    if (head && leads_to_storage(exchange->response)) return true;
  }
  return FAIL(exchange->error, ERROR_FILE, "%s redirects more than %d times", http->hub, MAX_REDIRECTS);
}

bool http_head(Http *http, HttpResponse *response, const char *path, const HttpListener *listener,
               Error *error) {
  return set_url(http, format_text(error, "%s/%s", http->settings.endpoint, path)) &&
         follow(http, true, 0, &(Exchange){.response = response, .listener = listener, .error = error});
}

bool http_get(Http *http, HttpResponse *response, uint64_t offset, const HttpListener *listener,
              Error *error) {
  return follow(http, false, offset, &(Exchange){.response = response, .listener = listener, .error = error});
}
