#include "tools/server/startup.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include <ctype.h>
#include <stdlib.h>
#include "tools/common/input.h"
#include "tools/common/terminal.h"

enum {
  BACKLOG = 4096,
  SPARE_DESCRIPTORS = 256,  // for the GPU's driver, and for sockets that are about to close
  MAX_DESCRIPTORS = 1 << 20,
};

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

struct evconnlistener *listen_on(struct event_base *base, const char *host, int port, TextBuffer *address) {
  char name[NI_MAXHOST], number[NI_MAXSERV];
  snprintf(number, sizeof number, "%d", port);
  struct addrinfo *found = NULL;
  const int error = getaddrinfo(host, number, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (error) fail("cannot listen on %s: %s", host, gai_strerror(error));
  const unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_EXEC;
  struct evconnlistener *listener =
      evconnlistener_new_bind(base, NULL, NULL, flags, BACKLOG, found->ai_addr, (int)found->ai_addrlen);
  if (!listener)
    fail("cannot listen on %s, port %d: %s; choose another --host or --port", host, port, strerror(errno));
  getsockname(evconnlistener_get_fd(listener), found->ai_addr, &found->ai_addrlen);
  getnameinfo(found->ai_addr, found->ai_addrlen, name, sizeof name, number, sizeof number,
              NI_NUMERICHOST | NI_NUMERICSERV);
  buffer_format(address, found->ai_family == AF_INET6 ? "[%s]:%s" : "%s:%s", name, number);
  freeaddrinfo(found);
  return listener;
}

int reserve_descriptors(int *connections) {
  struct rlimit limit = {0};
  getrlimit(RLIMIT_NOFILE, &limit);
  const int most = limit.rlim_max < MAX_DESCRIPTORS ? (int)limit.rlim_max : MAX_DESCRIPTORS;
  const int spare = most / 2 < SPARE_DESCRIPTORS ? most / 2 : SPARE_DESCRIPTORS;
  if (*connections > most - spare) {
    *connections = most - spare;
    note("the limit on open files (ulimit -n) allows only %d connections", *connections);
  }
  const rlim_t wanted = (rlim_t)*connections + spare;
  if (limit.rlim_cur < wanted && setrlimit(RLIMIT_NOFILE, &(struct rlimit){wanted, limit.rlim_max}) != 0)
    fail("cannot raise the limit on open files: %s; lower --max-connections", strerror(errno));
  return (int)wanted;
}
