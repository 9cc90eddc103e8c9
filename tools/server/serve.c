// `mini-infer serve`: an OpenAI-compatible HTTP server. This file starts and ends it; service.h has its
// design.
#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "tools/common/input.h"
#include "tools/common/session.h"
#include "tools/common/terminal.h"
#include "tools/server/http/routes.h"

// A step's prompt tokens hold up every stream, so a server's steps are smaller than the library's.
enum { GPU_STEP_TOKENS = 8192, CPU_STEP_TOKENS = 256 };

enum {
  BACKLOG = 4096,
  SPARE_DESCRIPTORS = 256,  // for the GPU's driver, and for sockets that are about to close
  MAX_DESCRIPTORS = 1 << 20,
};

static const Flag flags[] = {
    {"host", STRING("ADDRESS"), "127.0.0.1", "The address to listen on; 0.0.0.0 is all of them."},
    {"port", INTEGER_IN(0, 65535), "8000", "The port to listen on; 0 takes a free one."},
    {"api-key", STRING("KEY"), "",
     "Require this bearer token; MINF_API_KEY keeps it out of the process list."},
    {"api-key-file", STRING("FILE"), "", "Read the API key from a file."},
    {"cors", STRING("ORIGIN"), "",
     "Let pages at this origin, or with a key at * for any, call the API; may be given several times."},
    {"model-name", STRING("NAME"), "", "Serve the model under this name, and refuse requests for another."},
    {"max-queue", AT_LEAST(0), "1024", "The most sequences that wait; further requests get 429."},
    {"max-connections", AT_LEAST(1), "2048", "The most open connections; others wait to be accepted."},
    {"max-body-bytes", AT_LEAST(1), "8388608", "The size of the largest request body."},
    {"max-output-bytes", AT_LEAST(1), "16777216", "The limit on one answer, and on a slow reader's backlog."},
    {"timeout", AT_LEAST(1), "75", "Seconds for a client to lie idle, send a request or take an answer."},
    {"drain-timeout", AT_LEAST(0), "25", "Seconds that requests get to finish after SIGTERM or Ctrl-C."},
    {"access-log", SWITCH, "", "Print each request's status, path and time on stderr."},
    {"sequences", INTEGER_IN(1, 4096), "64", "The most sequences in one step; others wait."},
    {"step-tokens", AT_LEAST(0), "0", "The most tokens in one step; 0 is 8192 on a GPU and 256 on the CPU."},
    {"cache-tokens", AT_LEAST(0), "0",
     "The KV cache's capacity; 0 is a context for each sequence, within 4 GiB on a GPU and 512 MiB on the "
     "CPU."},
    {"prefix-reuse", ONE_OF("on, off"), "on", "Let a prompt skip what it shares with an earlier sequence."},
    {"temperature", NUMBER_IN(0, 1000), "1", "The temperature of a request that gives none."},
    {"pooling", ONE_OF("auto, mean, last"), "auto",
     "How a text's hidden states become its embedding: auto is the checkpoint's way, or else mean."},
    {"normalize", ONE_OF("auto, on, off"), "auto",
     "Scale embeddings to length 1: auto follows the checkpoint, or else does, as OpenAI does."},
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

// From --api-key, --api-key-file or MINF_API_KEY. It is empty if none is given.
static TextBuffer read_api_key(const Arguments *arguments) {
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

static Access read_access(const Arguments *arguments) {
  Access access = {.key = read_api_key(arguments)};
  for (const Setting *each = arguments->settings; each < arguments->settings + arguments->count; each++) {
    if (strcmp(each->flag.name, "cors") != 0) continue;
    const char *origin = each->values[0];
    if (!strcmp(origin, "*") && !access.key.length)
      fail_usage("--cors '*' would let every web page use the server; name the origin, or set an API key");
    if (!access_add_origin(&access, origin))
      fail_usage("--cors cannot be '%s'; it takes one origin without a path, such as http://localhost:3000",
                 origin);
  }
  char name[NI_MAXHOST] = "";
  if (gethostname(name, sizeof name - 1) == 0) access_add_name(&access, name);
  access_add_name(&access, setting(arguments, "host"));
  return access;
}

// Adds the address that it got, as a URL has it, to `address`.
static struct evconnlistener *listen_on(struct event_base *base, const char *host, int port,
                                        TextBuffer *address) {
  char name[NI_MAXHOST], number[NI_MAXSERV];
  snprintf(number, sizeof number, "%d", port);
  struct addrinfo *found = NULL;
  const int error = getaddrinfo(host, number, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (error) fail("cannot listen on %s: %s", host, gai_strerror(error));
  const unsigned options = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_EXEC;
  struct evconnlistener *listener =
      evconnlistener_new_bind(base, NULL, NULL, options, BACKLOG, found->ai_addr, (int)found->ai_addrlen);
  if (!listener)
    fail("cannot listen on %s, port %d: %s; choose another --host or --port", host, port, strerror(errno));
  getsockname(evconnlistener_get_fd(listener), found->ai_addr, &found->ai_addrlen);
  getnameinfo(found->ai_addr, found->ai_addrlen, name, sizeof name, number, sizeof number,
              NI_NUMERICHOST | NI_NUMERICSERV);
  buffer_format(address, found->ai_family == AF_INET6 ? "[%s]:%s" : "%s:%s", name, number);
  freeaddrinfo(found);
  return listener;
}

// Running out of descriptors would make the listener spin, so this raises their limit, or else lowers
// `connections`. Returns how many there may be.
static int reserve_descriptors(int *connections) {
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
  TextBuffer line = setup_line(server->service.model, server->service.engine);
  note("serving %s; the KV cache holds %s tokens in %s", line.bytes,
       figure_count(minf_engine_get(server->service.engine, "cache_tokens")).text,
       figure_bytes((double)minf_engine_get(server->service.engine, "kv_bytes")).text);
  if (!server->router.access.on_loopback && !server->router.access.key.length)
    note("anyone who can reach this address can use the server; MINF_API_KEY sets a key");
  note("listening on http://%s", server->address.bytes);
  buffer_free(&line);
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
                              .access = read_access(arguments),
                              .logs = argument_on(arguments, "access-log"),
                              .max_body = number(arguments, "max-body-bytes")},
                   .drain_seconds = number(arguments, "drain-timeout")};
  minf_options *options = options_from(arguments);
  minf_model *model = open_model(arguments->model, options, true);
  const minf_tokenizer *tokenizer = tokenizer_of(model, arguments->model);
  minf_engine *engine = open_serving_engine(model, options, arguments);
  exit_if_interrupted();
  if (!strcmp(setting(arguments, "normalize"), "auto") && !minf_model_default(model, "normalize"))
    set_option(options, "normalize", "on");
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
                .share = 2 * minf_engine_get(engine, "sequences"),
                .max_output = number(arguments, "max-output-bytes"),
                .started = time(NULL),
                .wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
                .short_bodies = EMPTY_QUEUE,
                .long_bodies = EMPTY_QUEUE,
                .ready = EMPTY_QUEUE,
                .parcels = EMPTY_QUEUE};
  for (size_t i = 0; i < SAMPLING_FLAG_COUNT; i++)
    server.service.sampling_flags[i] = argument(arguments, SAMPLING_FLAGS[i]) != NULL;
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
  access_free(&server.router.access);
  buffer_free(&server.address);
  return server.service.broken ? EXIT_FAILURE : EXIT_SUCCESS;
}

const Command serve_command = {
    .name = "serve",
    .usage = "[FLAGS]",
    .summary = "Serve the OpenAI API and a chat page over HTTP.",
    .example = "mini-infer serve --port 8000",
    .flags = flags,
    .options =
        "model engine text chat split-reasoning -chat-end -profile -cache-sizing top-k top-p min-p "
        "repetition-penalty "
        "presence-penalty frequency-penalty",
    .run = command_serve,
};
