// Checks a request's key, or without one, where it comes from.
#include "tools/server/http/routes.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

bool is_loopback(const char *host) {
  char name[32];
  const size_t length = *host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":");
  snprintf(name, sizeof name, "%.*s", (int)length, host);
  struct in_addr address;
  return !strcasecmp(name, "localhost") || !strcmp(name, "[::1]") ||
         (inet_pton(AF_INET, name, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

// The time that this takes does not tell where the two differ.
static bool is_key(const TextBuffer *key, const char *offered) {
  const size_t length = strlen(offered);
  volatile size_t difference = length ^ key->length;
  for (size_t i = 0; i < length; i++) difference |= (unsigned char)(offered[i] ^ key->bytes[i % key->length]);
  return difference == 0;
}

bool check_access(const Access *access, const struct evkeyvalq *headers, Problem *problem) {
  if (access->key.length) {
    const char *offered = evhttp_find_header(headers, "Authorization");
    return (offered && !strncasecmp(offered, "Bearer ", 7) && is_key(&access->key, offered + 7)) ||
           REFUSE(problem, 401, "invalid_api_key",
                  "the API key is wrong or missing; send Authorization: Bearer KEY");
  }
  // A browser names the page's origin in every POST, and the server has no pages of its own.
  if (evhttp_find_header(headers, "Origin"))
    return REFUSE(problem, 403, "origin_not_allowed",
                  "a server without an API key takes no requests from web pages");
  // A page whose own name was pointed at loopback sends its GETs with no origin, but with that name.
  const char *host = evhttp_find_header(headers, "Host");
  return !access->on_loopback || !host || is_loopback(host) ||
         REFUSE(problem, 403, "host_not_allowed",
                "without an API key, the Host must be localhost or a loopback address");
}
