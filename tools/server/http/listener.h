// What the server needs of the system: a listening socket, and descriptors. A failure ends the program.
#pragma once

#include <event2/listener.h>

#include "tools/common/format.h"

// Adds the address that it got, as a URL has it, to `address`.
struct evconnlistener *listen_on(struct event_base *base, const char *host, int port, TextBuffer *address);

// Running out of descriptors would make the listener spin, so this raises their limit, or else lowers
// `connections`. Returns how many there may be.
int reserve_descriptors(int *connections);
