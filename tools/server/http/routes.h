// The event loop's side of the API: it answers what takes no work, and starts and delivers jobs for the rest.
#pragma once

#include "tools/server/http/access.h"
#include "tools/server/http/connections.h"
#include "tools/server/service.h"

typedef struct {
  Service *service;
  Port *port;
  Access access;
  bool logs;
  size_t max_body;
  int64_t jobs;
  size_t body_bytes;  // of those jobs
} Router;

// For PortSettings, whose context is the router.
void route_request(void *context, Connection *connection, struct evhttp_request *request);
void route_leave(void *context, void *work);

void deliver_parcels(Router *router);
