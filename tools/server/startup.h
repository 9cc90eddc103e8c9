// What the server needs before it starts: its key, a socket and descriptors. A failure ends the program.
#pragma once

#include <event2/listener.h>

#include "tools/common/arguments.h"

// From --api-key, --api-key-file or MINF_API_KEY. It is empty if none is given.
TextBuffer read_api_key(const Arguments *arguments);

// Adds the address that it got, as a URL has it, to `address`.
struct evconnlistener *listen_on(struct event_base *base, const char *host, int port, TextBuffer *address);

// Running out of descriptors would make the listener spin, so this raises their limit, or else lowers
// `connections`. Returns how many there may be.
int reserve_descriptors(int *connections);
