#include "tools/server/http/connections.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http_struct.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

enum { MAX_HEADER_BYTES = 16 << 10 };

// The socket of a connection that libevent has refused, as with a 413, while its client may still be sending.
// To close it at once would destroy the answer. libevent can linger too, but answers only after the whole
// body, which a client that expects a 100 Continue never sends.
typedef struct Lingerer {
  Port *port;
  struct event *input, *deadline;
  LIST_ENTRY(Lingerer) link;
} Lingerer;

struct Port {
  PortSettings settings;
  struct event_base *base;
  struct evhttp *server;
  struct evhttp_bound_socket *listener;  // NULL once it drains
  Connection **by_socket;                // [settings.descriptors]
  LIST_HEAD(, Lingerer) lingerers;
  int connections;          // with those
  size_t arriving, unsent;  // bytes, over all connections
};

struct Connection {
  Port *port;
  struct bufferevent *stream;
  struct evhttp_connection *inner;
  struct evhttp_request *request;  // from its arrival until the last of its answer is written
  void *work;                      // while the answer is deferred
  bool is_streaming;
  size_t arriving;      // bytes of the next request
  struct event *timer;  // closes the connection; with `work`, looks whether the client is there
  struct event *watch;  // with `work`: libevent reads nothing until the answer is written
};

static int socket_of(const Connection *connection) { return bufferevent_getfd(connection->stream); }

static bool socket_has(const Connection *connection, short events) {
  return poll(&(struct pollfd){.fd = socket_of(connection), .events = events}, 1, 0) > 0;
}

static void set_timer(Connection *connection, int seconds) {
  evtimer_add(connection->timer, &(struct timeval){.tv_sec = seconds});
}

static void set_arriving(Connection *connection, size_t bytes) {
  connection->port->arriving += bytes - connection->arriving;
  connection->arriving = bytes;
}

// Clients past the limit wait in the system's backlog.
static void count_connection(Port *port, int change) {
  port->connections += change;
  if (!port->listener) {
    if (!port->connections) event_base_loopexit(port->base, NULL);
  } else if (port->connections >= port->settings.max_connections) {
    evconnlistener_disable(evhttp_bound_socket_get_listener(port->listener));
  } else {
    evconnlistener_enable(evhttp_bound_socket_get_listener(port->listener));
  }
}

static void await_request(Connection *connection) {
  const bool closes = !connection->port->listener && !socket_has(connection, POLLIN);
  set_timer(connection, closes ? 0 : connection->port->settings.timeout);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context) {
  Connection *connection = context;
  const Port *port = connection->port;
  if (!change->n_added) return;
  if (!connection->arriving) set_timer(connection, port->settings.timeout);
  // libevent would keep a chunk's size line of any length.
  const size_t most = port->settings.max_body + SHORT_BODY_BYTES;
  if (connection->arriving < most) set_arriving(connection, connection->arriving + change->n_added);
  const bool crowds = connection->arriving > SHORT_BODY_BYTES &&
                      port->arriving - connection->arriving > BODIES_HELD * port->settings.max_body;
  if (crowds || evbuffer_get_length(input) > most) set_timer(connection, 0);
}

static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *context) {
  (void)output;
  ((Port *)context)->unsent += change->n_added - change->n_deleted;
}

static void end_lingering(evutil_socket_t socket, short events, void *context) {
  (void)events;
  Lingerer *lingerer = context;
  LIST_REMOVE(lingerer, link);
  if (lingerer->input) event_free(lingerer->input);
  if (lingerer->deadline) event_free(lingerer->deadline);
  close(socket);
  count_connection(lingerer->port, -1);
  free(lingerer);
}

static void discard_input(evutil_socket_t socket, short events, void *context) {
  char bytes[SHORT_BODY_BYTES];
  const ssize_t count = read(socket, bytes, sizeof bytes);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) end_lingering(socket, events, context);
}

static void linger(Port *port, int closing) {
  Lingerer *lingerer = malloc(sizeof *lingerer);
  const int socket = lingerer ? fcntl(closing, F_DUPFD_CLOEXEC, 0) : -1;
  if (socket < 0) {
    free(lingerer);
    return;
  }
  shutdown(socket, SHUT_WR);
  *lingerer =
      (Lingerer){.port = port,
                 .input = event_new(port->base, socket, EV_READ | EV_PERSIST, discard_input, lingerer),
                 .deadline = event_new(port->base, socket, 0, end_lingering, lingerer)};
  LIST_INSERT_HEAD(&port->lingerers, lingerer, link);
  count_connection(port, 1);
  if (!lingerer->input || !lingerer->deadline || event_add(lingerer->input, NULL) != 0 ||
      event_add(lingerer->deadline, &(struct timeval){.tv_sec = port->settings.timeout}) != 0)
    end_lingering(socket, 0, lingerer);
}

static void stop_lingerers(Port *port) {
  for (Lingerer *next = LIST_FIRST(&port->lingerers), *lingerer = NULL; (lingerer = next);) {
    next = LIST_NEXT(lingerer, link);
    end_lingering(event_get_fd(lingerer->input), 0, lingerer);
  }
}

static void on_close(struct evhttp_connection *inner, void *context) {
  (void)inner;
  Connection *connection = context;
  Port *port = connection->port;
  if (connection->work) {
    port->settings.on_leave(port->settings.context, connection->work);
    // After a failed write, libevent leaves the request to us.
    if (!evhttp_request_get_connection(connection->request)) evhttp_request_free(connection->request);
  }
  if (connection->arriving && port->listener) linger(port, socket_of(connection));
  set_arriving(connection, 0);
  evbuffer_remove_cb(bufferevent_get_input(connection->stream), on_input, connection);
  struct evbuffer *output = bufferevent_get_output(connection->stream);
  evbuffer_remove_cb(output, on_output, port);
  port->unsent -= evbuffer_get_length(output);
  port->by_socket[socket_of(connection)] = NULL;
  if (connection->timer) event_free(connection->timer);
  if (connection->watch) event_free(connection->watch);
  free(connection);
  count_connection(port, -1);
}

// Bytes of a pipelined request would wake the watch for ever, so after its first call the timer takes over.
static void on_alarm(evutil_socket_t socket, short events, void *context) {
  (void)socket, (void)events;
  Connection *connection = context;
  if (connection->work && !socket_has(connection, POLLRDHUP)) {
    evtimer_add(connection->timer, &(struct timeval){.tv_usec = 100000});
  } else {
    set_arriving(connection, 0);  // so that it does not linger
    evhttp_connection_free(connection->inner);
  }
}

// libevent 2.1 tells of a new connection only by asking for its stream, whose callbacks then get the
// connection as their argument. This runs after that, and before anything is read.
static void adopt(evutil_socket_t unused, short events, void *context) {
  (void)unused, (void)events;
  Connection *connection = context;
  Port *port = connection->port;
  struct bufferevent *stream = connection->stream;
  void *inner = NULL;
  bufferevent_getcb(stream, NULL, NULL, NULL, &inner);
  const int socket = socket_of(connection);
  if (inner && socket < port->settings.descriptors) {
    port->by_socket[socket] = connection;
    connection->inner = inner;
    connection->timer = evtimer_new(port->base, on_alarm, connection);
    connection->watch = event_new(port->base, socket, EV_READ, on_alarm, connection);
    evhttp_connection_set_closecb(inner, on_close, connection);
    bufferevent_set_max_single_write(stream, 1 << 20);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connection->timer && connection->watch &&
        evbuffer_add_cb(bufferevent_get_input(stream), on_input, connection) &&
        evbuffer_add_cb(bufferevent_get_output(stream), on_output, port)) {
      await_request(connection);
    } else {
      evhttp_connection_free(inner);
    }
  } else {
    if (inner) evhttp_connection_free(inner);
    free(connection);
    count_connection(port, -1);
  }
  bufferevent_decref(stream);
}

// Given no stream, libevent makes its own, whose request then gets a 503.
static struct bufferevent *on_accept(struct event_base *base, void *context) {
  Connection *connection = malloc(sizeof *connection);
  struct bufferevent *stream = connection ? bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE) : NULL;
  if (!stream || event_base_once(base, -1, EV_TIMEOUT, adopt, connection, NULL) != 0) {
    if (stream) bufferevent_free(stream);
    free(connection);
    return NULL;
  }
  *connection = (Connection){.port = context, .stream = stream};
  bufferevent_incref(stream);
  count_connection(context, 1);
  return stream;
}

static void on_answered(struct evhttp_request *request, void *context) {
  (void)request;
  Connection *connection = context;
  connection->request = NULL;
  connection->is_streaming = false;
  await_request(connection);
}

static void on_request(struct evhttp_request *request, void *context) {
  Port *port = context;
  struct bufferevent *stream = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
  const int socket = bufferevent_getfd(stream);
  Connection *connection = socket < port->settings.descriptors ? port->by_socket[socket] : NULL;
  if (!connection) {
    evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
    return;
  }
  connection->request = request;
  set_arriving(connection, 0);
  evhttp_request_set_on_complete_cb(request, on_answered, connection);
  port->settings.on_request(port->settings.context, connection, request);
}

Port *port_open(struct event_base *base, const PortSettings *settings) {
  Port *port = malloc(sizeof *port);
  if (!port) return NULL;
  *port = (Port){.settings = *settings, .base = base, .server = evhttp_new(base)};
  port->by_socket = (Connection **)calloc(settings->descriptors, sizeof(Connection *));
  if (port->server && port->by_socket)
    port->listener = evhttp_bind_listener(port->server, settings->listener);
  if (!port->listener) {
    port_close(port);
    return NULL;
  }
  evhttp_set_max_headers_size(port->server, MAX_HEADER_BYTES);
  evhttp_set_max_body_size(port->server, (ev_ssize_t)settings->max_body);
  evhttp_set_allowed_methods(port->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST |
                                               EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE | EVHTTP_REQ_OPTIONS |
                                               EVHTTP_REQ_PATCH);
  evhttp_set_bevcb(port->server, on_accept, port);
  evhttp_set_gencb(port->server, on_request, port);
  return port;
}

void port_close(Port *port) {
  port->listener = NULL;
  stop_lingerers(port);
  if (port->server) evhttp_free(port->server);
  free((void *)port->by_socket);
  free(port);
}

int port_connections(const Port *port) { return port->connections; }
size_t port_unsent_bytes(const Port *port) { return port->unsent; }
struct evhttp_request *connection_request(const Connection *connection) {
  return connection->request;
}
bool connection_is_streaming(const Connection *connection) { return connection->is_streaming; }

void port_drain(Port *port) {
  evhttp_del_accept_socket(port->server, port->listener);
  port->listener = NULL;
  stop_lingerers(port);
  for (int socket = 0; socket < port->settings.descriptors; socket++) {
    Connection *connection = port->by_socket[socket];
    if (connection && !connection->request && !connection->arriving) await_request(connection);
  }
  count_connection(port, 0);
}

void connection_defer(Connection *connection, void *work) {
  connection->work = work;
  evtimer_del(connection->timer);
  event_add(connection->watch, NULL);
}

static void add_headers(const Connection *connection, const char *type) {
  struct evkeyvalq *headers = evhttp_request_get_output_headers(connection->request);
  evhttp_add_header(headers, "Content-Type", type);
  evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
  evhttp_add_header(headers, "Cache-Control", "no-store");
  if (!connection->port->listener) evhttp_add_header(headers, "Connection", "close");
}

// NULL unless all of the text is there.
static struct evbuffer *output_with(const Connection *connection, const TextBuffer *text) {
  struct evbuffer *output = evhttp_request_get_output_buffer(connection->request);
  return text->failed || (text->length && evbuffer_add(output, text->bytes, text->length) != 0) ? NULL
                                                                                                : output;
}

static void stop_deferring(Connection *connection) {
  connection->work = NULL;
  event_del(connection->watch);
  set_timer(connection, connection->port->settings.timeout);
}

void connection_reply(Connection *connection, int status, const char *type, const TextBuffer *body) {
  stop_deferring(connection);
  add_headers(connection, type);
  if (evhttp_request_get_command(connection->request) != EVHTTP_REQ_HEAD && !output_with(connection, body))
    status = HTTP_INTERNAL;
  evhttp_send_reply(connection->request, status, status == 429 ? "Too Many Requests" : NULL, NULL);
}

static bool write_events(Connection *connection, const TextBuffer *events) {
  struct evhttp_request *request = connection->request;
  if (!connection->is_streaming) {
    connection->is_streaming = true;
    add_headers(connection, "text/event-stream");
    evhttp_add_header(evhttp_request_get_output_headers(request), "X-Accel-Buffering", "no");  // for nginx
    // HTTP/1.0 has no chunks: there, only closing the connection ends a stream.
    if (request->minor == 0) evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection");
    evhttp_send_reply_start(request, HTTP_OK, NULL);
  }
  struct evbuffer *output = output_with(connection, events);
  if (output) evhttp_send_reply_chunk(request, output);
  return output != NULL;
}

void connection_send_events(Connection *connection, const TextBuffer *events) {
  if (!write_events(connection, events) ||
      evbuffer_get_length(bufferevent_get_output(connection->stream)) > connection->port->settings.max_output)
    evhttp_connection_free(connection->inner);
}

void connection_end_events(Connection *connection, const TextBuffer *events) {
  stop_deferring(connection);
  if (write_events(connection, events)) {
    evhttp_send_reply_end(connection->request);
  } else {
    set_timer(connection, 0);
  }
}
