#include "tools/server/http/routes.h"

#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>
#include "engine/base/clock.h"
#include "tools/server/openai/openai.h"

enum { CLIENT_LEFT = 499 };

#define JSON_TYPE "application/json"
#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"
#define HTML_TYPE "text/html; charset=utf-8"
#define MODEL_PATH "/v1/models/"

static const char *path_of(const struct evhttp_request *request) {
  const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
  return path ? path : "";
}

// The log has no query, header or body, since those may hold keys and prompts.
static void record(const Router *router, const Connection *connection, int status, const Job *job) {
  router->service->metrics.responses[status]++;
  if (!router->logs) return;
  router->service->log("%d %.200s %.1f ms", status, path_of(connection_request(connection)),
                       job ? 1e3 * (seconds_now() - job->arrived) : 0);
}

static void reply_problem(Connection *connection, const Problem *problem) {
  struct evkeyvalq *headers = evhttp_request_get_output_headers(connection_request(connection));
  if (problem->status == 401) evhttp_add_header(headers, "WWW-Authenticate", "Bearer");
  if (problem->status == 429) evhttp_add_header(headers, "Retry-After", "1");
  const bool as_event = connection_is_streaming(connection);
  TextBuffer json = {0};
  if (as_event) buffer_put(&json, "data: ");
  add_problem(&json, problem);
  if (as_event) {
    buffer_put(&json, "\n\ndata: [DONE]\n\n");
    connection_end_events(connection, &json);
  } else {
    connection_reply(connection, problem->status, JSON_TYPE, &json);
  }
  buffer_free(&json);
}

typedef void Page(TextBuffer *body, const Router *router);

extern const char chat_page_html[];  // chat.html

// The page can reach only this server, turn no text into markup, and stand in no other page's frame.
static const char PAGE_POLICY[] =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; connect-src "
    "'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

static void chat_page(TextBuffer *body, const Router *router) {
  (void)router;
  buffer_put(body, chat_page_html);
}

static void health_page(TextBuffer *body, const Router *router) {
  (void)router;
  buffer_put(body, "{\"status\": \"ok\"}");
}

static void metrics_page(TextBuffer *body, const Router *router) {
  router->service->metrics.connections = port_connections(router->port);
  add_metrics(body, &router->service->metrics, router->jobs);
}

static void model_page(TextBuffer *body, const Router *router) {
  json_begin(body, NULL, '{');
  json_put_string(body, "id", router->service->name);
  json_put_string(body, "object", "model");
  json_put_integer(body, "created", router->service->started);
  json_put_string(body, "owned_by", "mini-infer");
  json_put_integer(body, "max_model_len", router->service->context);
  json_end(body, '}');
}

static void models_page(TextBuffer *body, const Router *router) {
  buffer_put(body, "{\"object\": \"list\", \"data\": [");
  model_page(body, router);
  buffer_put(body, "]}");
}

static void tokenizer_page(TextBuffer *body, const Router *router) {
  static const char *const keys[] = {"eos_token", "bos_token"};
  const Service *service = router->service;
  json_begin(body, NULL, '{');
  for (size_t i = 0; i < COUNT_OF(keys); i++) {
    size_t length = 0;
    const char *bytes =
        minf_token_bytes(service->tokenizer, (int32_t)minf_model_get(service->model, keys[i]), &length);
    if (bytes) json_put_bytes(body, keys[i], bytes, length);
    if (!bytes) emit_optional(body, keys[i], NULL);
  }
  json_end(body, '}');
}

// A page is for GET, and a reader for POST.
typedef struct {
  const char *path;
  Page *page;
  JobReader *read;
} Route;

static const Route routes[] = {
    {"/v1/completions", NULL, read_completion}, {"/v1/chat/completions", NULL, read_chat},
    {"/v1/responses", NULL, read_response},     {"/v1/embeddings", NULL, read_embeddings},
    {"/v1/models", models_page, NULL},          {MODEL_PATH, model_page, NULL},
    {"/tokenize", NULL, read_tokenize},         {"/detokenize", NULL, read_detokenize},
    {"/tokenizer_info", tokenizer_page, NULL},  {"/health", health_page, NULL},
    {"/metrics", metrics_page, NULL},           {"/", chat_page, NULL},
};

static bool names_model(const char *path, const char *name) {
  if (strncmp(path, MODEL_PATH, strlen(MODEL_PATH)) != 0) return false;
  size_t length = 0;
  char *asked = evhttp_uridecode(path + strlen(MODEL_PATH), 0, &length);
  const bool same = asked && length == strlen(name) && !strcmp(asked, name);
  free(asked);
  return same;
}

static void refuse_path(const char *path, Problem *problem) {
  TextBuffer known = {0};
  for (const Route *route = routes; route < routes + COUNT_OF(routes); route++) {
    buffer_format(&known, "%s%s %s%s", route == routes ? "" : ", ", route->page ? "GET" : "POST", route->path,
                  route->page == model_page ? "NAME" : "");
  }
  if (is_whole(&known, problem))
    problem_set(problem, 404, NULL, "not_found", "there is nothing at %.200s; the routes are %s", path,
                known.bytes);
  buffer_free(&known);
}

static const Route *find_route(const Router *router, struct evhttp_request *request, Problem *problem) {
  const char *path = names_model(path_of(request), router->service->name) ? MODEL_PATH : path_of(request);
  if (strcmp(path, "/health") != 0 &&
      !check_access(&router->access, evhttp_request_get_input_headers(request), strcmp(path, "/") != 0,
                    problem))
    return NULL;
  for (const Route *route = routes; route < routes + COUNT_OF(routes); route++) {
    if (strcmp(route->path, path) != 0) continue;
    if (evhttp_request_get_command(request) &
        (route->page ? EVHTTP_REQ_GET | EVHTTP_REQ_HEAD : EVHTTP_REQ_POST))
      return route;
    const char *allowed = route->page ? "GET, HEAD" : "POST";
    evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", allowed);
    problem_set(problem, 405, NULL, "method_not_allowed", "%s takes only %s", route->path, allowed);
    return NULL;
  }
  refuse_path(path, problem);
  return NULL;
}

static void start_job(Router *router, Connection *connection, JobReader *read, Problem *problem) {
  Service *service = router->service;
  struct evbuffer *body = evhttp_request_get_input_buffer(connection_request(connection));
  const size_t length = evbuffer_get_length(body);
  const bool is_long = length > SHORT_BODY_BYTES;
  if ((is_long && router->body_bytes > BODIES_HELD * router->max_body) ||
      port_unsent_bytes(router->port) > ANSWERS_HELD * service->max_output) {
    problem_set(problem, 429, NULL, "queue_full",
                "too many long requests or unread answers are waiting; try again shortly");
    return;
  }
  Job *job = request_items(1, sizeof *job, problem);
  if (!job) return;
  char *bytes = job_reserve(job, service, 1) ? buffer_reserve(&job->body, length) : NULL;
  if (!is_whole(&job->body, &job->problem) || !bytes) {
    *problem = job->problem;
    job_release(job, service);
    return;
  }
  job->read = read;
  job->arrived = seconds_now();
  job->connection = connection;
  job->body_bytes = length;
  evbuffer_remove(body, bytes, length);
  buffer_cut(&job->body, length);
  router->jobs++;
  router->body_bytes += length;
  connection_defer(connection, job);
  queue_add_one(is_long ? &service->long_bodies : &service->short_bodies, &job->link);
}

static const char *type_of(Page *page) {
  if (page == chat_page) return HTML_TYPE;
  return page == metrics_page ? METRICS_TYPE : JSON_TYPE;
}

void route_request(void *context, Connection *connection, struct evhttp_request *request) {
  Router *router = context;
  Problem problem = {0};
  if (add_cors_headers(&router->access, request) &&
      check_access(&router->access, evhttp_request_get_input_headers(request), false, &problem)) {
    record(router, connection, HTTP_NOCONTENT, NULL);
    connection_reply(connection, HTTP_NOCONTENT, "text/plain", &(TextBuffer){0});
    return;
  }
  const Route *route = problem.status ? NULL : find_route(router, request, &problem);
  if (route && route->read) start_job(router, connection, route->read, &problem);
  TextBuffer body = {0};
  Page *page = route ? route->page : NULL;
  if (page) page(&body, router);
  if (!is_whole(&body, &problem) || problem.status) {
    record(router, connection, problem.status, NULL);
    reply_problem(connection, &problem);
  } else if (page) {
    record(router, connection, HTTP_OK, NULL);
    if (page == chat_page)
      evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Security-Policy", PAGE_POLICY);
    connection_reply(connection, HTTP_OK, type_of(page), &body);
  }
  buffer_free(&body);
}

void route_leave(void *context, void *work) {
  Job *job = work;
  record(context, job->connection, CLIENT_LEFT, job);
  job->connection = NULL;
  job->abandoned = true;
}

static void finish_job(Router *router, Job *job, const TextBuffer *bytes) {
  Connection *connection = job->connection;
  if (connection) {
    record(router, connection, job->problem.status ? job->problem.status : HTTP_OK, job);
    if (job->problem.status) {
      reply_problem(connection, &job->problem);
    } else if (job->streams) {
      connection_end_events(connection, bytes);
    } else {
      connection_reply(connection, HTTP_OK, JSON_TYPE, bytes);
    }
  }
  router->jobs--;
  router->body_bytes -= job->body_bytes;
  job_release(job, router->service);
}

void deliver_parcels(Router *router) {
  Chain parcels = queue_take(&router->service->parcels, false);
  for (Parcel *parcel = NULL; (parcel = chain_take(&parcels));) {
    if (parcel == &parcel->job->last) {
      finish_job(router, parcel->job, &parcel->bytes);
      continue;
    }
    if (parcel->job->connection) connection_send_events(parcel->job->connection, &parcel->bytes);
    buffer_free(&parcel->bytes);
    free(parcel);
  }
}
