// libevent's HTTP server, with what it lacks: a limit on connections, deadlines that a trickle of bytes
// cannot put off, word of a client that leaves while it waits, and a way to drain. All of it runs on the
// event loop.
#pragma once

#include <event2/event.h>
#include <event2/http.h>

#include <event2/listener.h>
#include "engine/base/buffer.h"

// Memory has limits over all clients too: so many of the largest bodies on their way in, as many again in
// jobs, and so many of the largest answers on their way out. Short bodies pass the first two.
enum { BODIES_HELD = 32, ANSWERS_HELD = 16, SHORT_BODY_BYTES = 64 << 10 };

typedef struct Port Port;
typedef struct Connection Connection;

typedef struct {
  struct evconnlistener *listener;   // which becomes the port's
  int max_connections, descriptors;  // every socket's number is below the second
  int timeout;  // seconds for each of: lying idle, sending a request, and taking the rest of an answer
  size_t max_body, max_output;
  void (*on_request)(void *context, Connection *connection, struct evhttp_request *request);
  void (*on_leave)(void *context, void *work);  // the client is gone, and was not answered in full
  void *context;
} PortSettings;

// NULL if memory ran out.
Port *port_open(struct event_base *base, const PortSettings *settings);
void port_close(Port *port);

int port_connections(const Port *port);
size_t port_unsent_bytes(const Port *port);

// Takes no more connections, closes each once it is idle, and ends the event loop after the last.
void port_drain(Port *port);

// The answer will come later. Until its end, a client that leaves is reported with `work`.
void connection_defer(Connection *connection, void *work);

struct evhttp_request *connection_request(const Connection *connection);
bool connection_is_streaming(const Connection *connection);

// These end the request, and the connection is not to be used afterwards. What lacks bytes is never sent: a
// reply becomes a bare 500, and a stream is cut off.
void connection_reply(Connection *connection, int status, const char *type, const TextBuffer *body);
void connection_end_events(Connection *connection, const TextBuffer *events);

// Also drops a client that has fallen too far behind.
void connection_send_events(Connection *connection, const TextBuffer *events);
