// `mini-infer serve`: an OpenAI-compatible HTTP server. This file starts and ends it; service.h has its
// design.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "tools/common/session.h"
#include "tools/common/terminal.h"
#include "tools/server/http/routes.h"
#include "tools/server/startup.h"

// A step's prompt tokens hold up every stream, so a server's steps are smaller than the library's.
enum { GPU_STEP_TOKENS = 8192, CPU_STEP_TOKENS = 256 };

static const Flag flags[] = {
    {"host", STRING("ADDRESS"), "127.0.0.1", "The address to listen on; 0.0.0.0 is all of them."},
    {"port", INTEGER_IN(0, 65535), "8000", "The port to listen on; 0 takes a free one."},
    {"api-key", STRING("KEY"), "",
     "Require this bearer token; MINF_API_KEY keeps it out of the process list."},
    {"api-key-file", STRING("FILE"), "", "Read the API key from a file."},
    {"model-name", STRING("NAME"), "", "Serve the model under this name, and refuse requests for another."},
    {"max-queue", AT_LEAST(0), "1024", "The most sequences that wait; further requests get 429."},
    {"max-connections", AT_LEAST(1), "2048", "The most open connections; others wait to be accepted."},
    {"max-body-bytes", AT_LEAST(1), "8388608", "The size of the largest request body."},
    {"max-output-bytes", AT_LEAST(1), "16777216", "The most output held for one request or slow reader."},
    {"timeout", AT_LEAST(1), "75", "Seconds for a client to lie idle, send a request or take an answer."},
    {"drain-timeout", AT_LEAST(0), "25", "Seconds that requests get to finish after SIGTERM or Ctrl-C."},
    {"access-log", SWITCH, "", "Print each request's status, path and time on stderr."},
    {"sequences", INTEGER_IN(1, 4096), "64", "The most sequences in one step; others wait."},
    {"step-tokens", AT_LEAST(0), "0", "The most tokens in one step; 0 is 8192 on a GPU and 256 on the CPU."},
    {"cache-tokens", AT_LEAST(0), "0",
     "The KV cache's capacity; 0 is a context for each sequence, within 4 GiB on a GPU and 512 MiB on the "
     "CPU."},
    {"prefix-reuse", ONE_OF("on, off"), "on", "Let a prompt skip what it shares with an earlier sequence."},
    {0},
};

static const char *setting(const Arguments *arguments, const char *name) {
  const Flag *flag = flags;
  while (flag[1].name && strcmp(flag->name, name) != 0) flag++;
  return argument(arguments, name) ? argument(arguments, name) : flag->fallback;
}

static int number(const Arguments *arguments, const char *name) {
  return (int)strtol(setting(arguments, name), NULL, 10);
}

static minf_engine *open_serving_engine(minf_model *model, minf_options *options,
                                        const Arguments *arguments) {
  const int sequences = number(arguments, "sequences");
  set_integer_option(options, "sequences", sequences);
  set_option(options, "cache-sizing", "memory");
  set_option(options, "prefix-reuse", setting(arguments, "prefix-reuse"));
  if (!number(arguments, "step-tokens")) {
    const int tokens = minf_model_get(model, "gpu") ? GPU_STEP_TOKENS : CPU_STEP_TOKENS;
    set_integer_option(options, "step-tokens", tokens > 2 * sequences ? tokens : 2 * sequences);
  }
  return open_engine(model, options);
}

typedef struct {
  Service service;
  Router router;
  TextBuffer address;  // such as "127.0.0.1:8000"
  struct event_base *base;
  struct event *deadline;  // of the drain
  int drain_seconds;
  bool drains;
} Server;

// What still runs ends with an error, and clients get a moment to read that.
static void on_deadline(evutil_socket_t unused, short events, void *context) {
  (void)unused, (void)events;
  Server *server = context;
  server->service.gives_up = true;
  event_base_loopexit(server->base, &(struct timeval){.tv_sec = 2});
}

static void drain(Server *server) {
  server->drains = true;
  port_drain(server->router.port);
  evtimer_add(server->deadline, &(struct timeval){.tv_sec = server->drain_seconds});
}

static void on_signal(evutil_socket_t number, short events, void *context) {
  Server *server = context;
  if (server->drains) {
    on_deadline(number, events, server);
  } else {
    drain(server);
    note("stopping; %lld unfinished request%s may take %d s, or until another signal",
         (long long)server->router.jobs, plural(server->router.jobs), server->drain_seconds);
  }
}

static void on_wake(evutil_socket_t wake, short events, void *context) {
  (void)events;
  Server *server = context;
  eventfd_read(wake, &(eventfd_t){0});
  deliver_parcels(&server->router);
  if (server->service.broken && !server->drains) drain(server);
}

static void announce(const Server *server) {
  json_object *model = describe_model(server->service.model);
  TextBuffer line = {0};
  add_model_line(&line, model);
  note("serving %s; the KV cache holds %s tokens in %s", line.bytes,
       figure_count(minf_engine_get(server->service.engine, "cache_tokens")).text,
       figure_bytes((double)minf_engine_get(server->service.engine, "kv_bytes")).text);
  if (!server->router.access.on_loopback && !server->router.access.key.length)
    note("anyone who can reach this address can use the server; MINF_API_KEY sets a key");
  note("listening on http://%s", server->address.bytes);
  buffer_free(&line);
  json_object_put(model);
}

static void run_server(Server *server) {
  Service *service = &server->service;
  struct event *events[] = {event_new(server->base, service->wake, EV_READ | EV_PERSIST, on_wake, server),
                            evsignal_new(server->base, SIGTERM, on_signal, server),
                            evsignal_new(server->base, SIGINT, on_signal, server)};
  server->deadline = evtimer_new(server->base, on_deadline, server);
  for (size_t i = 0; i < COUNT_OF(events); i++) {
    if (!server->deadline || !events[i] || event_add(events[i], NULL) != 0) fail_out_of_memory();
  }
  announce(server);
  buffer_on_failure = NULL;  // from here on, a lack of memory fails only the request that meets it
  struct {
    void *(*run)(void *);
    Queue *queue;
    pthread_t id;
  } threads[] = {{.run = read_short_bodies, .queue = &service->short_bodies},
                 {.run = read_long_bodies, .queue = &service->long_bodies},
                 {.run = run_stepper, .queue = &service->ready}};
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    const int error = pthread_create(&threads[i].id, NULL, threads[i].run, service);
    if (error) fail("cannot start a thread: %s", strerror(error));
  }
  event_base_dispatch(server->base);

  port_close(server->router.port);  // which abandons every job that is left
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    queue_close(threads[i].queue);
    pthread_join(threads[i].id, NULL);
  }
  deliver_parcels(&server->router);
  for (size_t i = 0; i < COUNT_OF(events); i++) event_free(events[i]);
  event_free(server->deadline);
}

static int command_serve(const Arguments *arguments) {
  Server server = {.router = {.service = &server.service,
                              .access.key = read_api_key(arguments),
                              .logs = argument_on(arguments, "access-log"),
                              .max_body = number(arguments, "max-body-bytes")},
                   .drain_seconds = number(arguments, "drain-timeout")};
  minf_options *options = options_from(arguments);
  minf_model *model = open_model(arguments->model, options, true);
  const minf_tokenizer *tokenizer = tokenizer_of(model, arguments->model);
  minf_engine *engine = open_serving_engine(model, options, arguments);
  exit_if_interrupted();
  minf_options_on_notice(options, NULL, NULL);  // requests must not fill the log

  const char *name = argument(arguments, "model-name");
  server.service =
      (Service){.model = model,
                .tokenizer = tokenizer,
                .engine = engine,
                .log = report,
                .options = options,
                .name = name ? name : arguments->model,
                .checks_name = name != NULL,
                .context = (int)minf_engine_get(engine, "context"),
                .vocabulary = (int)minf_model_get(model, "vocabulary"),
                .capacity = minf_engine_get(engine, "sequences") + number(arguments, "max-queue"),
                .max_output = number(arguments, "max-output-bytes"),
                .started = time(NULL),
                .wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
                .short_bodies = EMPTY_QUEUE,
                .long_bodies = EMPTY_QUEUE,
                .ready = EMPTY_QUEUE,
                .parcels = EMPTY_QUEUE};
  copy_engine_figures(&server.service.metrics, engine, 0);
  server.base = event_base_new();
  if (server.service.wake < 0 || !server.base) fail("cannot start the event loop: %s", strerror(errno));
  signal(SIGPIPE, SIG_IGN);
  PortSettings port = {.max_connections = number(arguments, "max-connections"),
                       .timeout = number(arguments, "timeout"),
                       .max_body = server.router.max_body,
                       .max_output = server.service.max_output,
                       .on_request = route_request,
                       .on_leave = route_leave,
                       .context = &server.router};
  port.descriptors = reserve_descriptors(&port.max_connections);
  port.listener =
      listen_on(server.base, setting(arguments, "host"), number(arguments, "port"), &server.address);
  server.router.port = port_open(server.base, &port);
  if (!server.router.port) fail_out_of_memory();
  server.router.access.on_loopback = is_loopback(server.address.bytes);
  run_server(&server);

  event_base_free(server.base);
  close(server.service.wake);
  minf_engine_close(engine);
  minf_model_close(model);
  minf_options_free(options);
  buffer_free(&server.router.access.key);
  buffer_free(&server.address);
  return server.service.broken ? EXIT_FAILURE : EXIT_SUCCESS;
}

const Command serve_command = {
    .name = "serve",
    .usage = "[FLAGS]",
    .summary = "Serve the OpenAI API over HTTP.",
    .example = "mini-infer serve --port 8000",
    .flags = flags,
    .options = "model engine text chat -profile -cache-sizing",
    .run = command_serve,
};
