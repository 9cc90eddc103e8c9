#include "tools/server/http/access.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "engine/base/file.h"
#include "tools/common/format.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static Phrase lower_case(const char *text, size_t length) {
  Phrase lower = phrase("%.*s", (int)length, text);
  for (char *at = lower.text; *at; at++) *at = (char)tolower((unsigned char)*at);
  return lower;
}

static Phrase without_port(const char *host) {
  return lower_case(host, *host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":"));
}

bool is_loopback(const char *host) {
  const Phrase name = without_port(host);
  struct in_addr address;
  return !strcmp(name.text, "localhost") || !strcmp(name.text, "[::1]") ||
         (inet_pton(AF_INET, name.text, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

bool access_add_origin(Access *access, const char *origin) {
  Phrase plain = lower_case(origin, strlen(origin) - path_has_suffix(origin, "/"));
  char *host = plain.text + strspn(plain.text, LETTERS_AND_DIGITS "+-.");
  if (strcmp(origin, "*") != 0) {
    if (host == plain.text || strncmp(host, "://", 3) != 0) return false;
    host += 3;
    const size_t length = strlen(without_port(host).text);
    char *port = host + length;
    const bool has_port = *port == ':' && port[1] && !port[1 + strspn(port + 1, "0123456789")];
    if (!length || strspn(host, LETTERS_AND_DIGITS "-._[:]") < length || (*port && !has_port)) return false;
    if ((!strncmp(plain.text, "http:", 5) && !strcmp(port, ":80")) ||
        (!strncmp(plain.text, "https:", 6) && !strcmp(port, ":443")))
      *port = '\0';
  }
  buffer_format(&access->origins, "%s ", plain.text);
  return true;
}

void access_add_name(Access *access, const char *name) {
  buffer_format(&access->names, "%s ", lower_case(name, strlen(name)).text);
}

void access_free(Access *access) {
  buffer_free(&access->key);
  buffer_free(&access->names);
  buffer_free(&access->origins);
}

static bool is_listed(const TextBuffer *list, const char *word) {
  for (size_t at = 0, length = 0; at < list->length; at += length + 1) {
    length = strcspn(list->bytes + at, " ");
    if (length == strlen(word) && !memcmp(list->bytes + at, word, length)) return true;
  }
  return false;
}

bool add_cors_headers(const Access *access, struct evhttp_request *request) {
  const struct evkeyvalq *given = evhttp_request_get_input_headers(request);
  struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
  const char *origin = evhttp_find_header(given, "Origin");
  if (access->origins.length) evhttp_add_header(headers, "Vary", "Origin");
  const bool takes_all = is_listed(&access->origins, "*");
  if (!origin || !(takes_all || is_listed(&access->origins, origin))) return false;
  evhttp_add_header(headers, "Access-Control-Allow-Origin", takes_all ? "*" : origin);
  evhttp_add_header(headers, "Access-Control-Expose-Headers", "Retry-After");
  if (evhttp_request_get_command(request) != EVHTTP_REQ_OPTIONS ||
      !evhttp_find_header(given, "Access-Control-Request-Method"))
    return false;
  // Clients add headers of their own, and the wildcard would leave out Authorization.
  const char *asked = evhttp_find_header(given, "Access-Control-Request-Headers");
  const bool is_plain = asked && !asked[strspn(asked, LETTERS_AND_DIGITS "-_., ")];
  evhttp_add_header(headers, "Access-Control-Allow-Headers",
                    is_plain ? asked : "Authorization, Content-Type");
  evhttp_add_header(headers, "Access-Control-Allow-Methods", "GET, HEAD, POST");
  evhttp_add_header(headers, "Access-Control-Allow-Private-Network", "true");
  evhttp_add_header(headers, "Access-Control-Max-Age", "600");
  return true;
}

// The time that this takes does not tell where the two differ.
static bool is_key(const TextBuffer *key, const char *offered) {
  const size_t length = strlen(offered);
  volatile size_t difference = length ^ key->length;
  for (size_t i = 0; i < length; i++) difference |= (unsigned char)(offered[i] ^ key->bytes[i % key->length]);
  return difference == 0;
}

// Anyone can point a name of their own at this server, and their page's origin then matches the Host too. So
// the Host must be an address, or a name that is known to be ours.
static bool is_own_origin(const Access *access, const char *origin, const char *host) {
  if (!host || strncmp(origin, "http://", 7) != 0 || strcasecmp(origin + 7, host) != 0) return false;
  const Phrase name = without_port(host);
  return is_loopback(host) || *host == '[' || inet_pton(AF_INET, name.text, &(struct in_addr){0}) == 1 ||
         is_listed(&access->names, name.text);
}

bool check_access(const Access *access, const struct evkeyvalq *headers, bool needs_key, Problem *problem) {
  if (access->key.length) {
    const char *offered = evhttp_find_header(headers, "Authorization");
    return !needs_key ||
           (offered && !strncasecmp(offered, "Bearer ", 7) && is_key(&access->key, offered + 7)) ||
           REFUSE(problem, 401, "invalid_api_key",
                  "the API key is wrong or missing; send Authorization: Bearer KEY");
  }
  // A browser names the page's origin in every POST.
  const char *origin = evhttp_find_header(headers, "Origin"), *host = evhttp_find_header(headers, "Host");
  if (origin && !is_own_origin(access, origin, host) && !is_listed(&access->origins, origin)) {
    return REFUSE(problem, 403, "origin_not_allowed",
                  "a server without an API key takes no requests from pages at %.200s; give it a key, or "
                  "that origin with --cors",
                  origin);
  }
  // A page whose own name was pointed at loopback sends its GETs with no origin, but with that name.
  return !access->on_loopback || !host || is_loopback(host) ||
         REFUSE(problem, 403, "host_not_allowed",
                "without an API key, the Host must be localhost or a loopback address");
}
