#include "tools/server/http/access.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/common/input.h"
#include "tools/common/terminal.h"

TextBuffer read_api_key(const Arguments *arguments) {
  const char *given = argument(arguments, "api-key"), *file = argument(arguments, "api-key-file");
  if (given && file) fail_usage("give either --api-key or --api-key-file, not both");
  if (!given && !file) given = getenv("MINF_API_KEY");
  TextBuffer key = file ? read_text(file, true) : (TextBuffer){0};
  if (!given && !file) return key;
  buffer_put(&key, given ? given : "");
  while (key.length && isspace((unsigned char)key.bytes[key.length - 1])) buffer_cut(&key, key.length - 1);
  size_t visible = 0;
  while (key.bytes[visible] > ' ' && key.bytes[visible] <= '~') visible++;
  if (!key.length) fail_usage("the API key is empty; to serve without one, give none and unset MINF_API_KEY");
  if (visible < key.length) fail_usage("an API key must be one word of printable ASCII, to fit in a header");
  return key;
}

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
