// One file from the hub into the cache: asked about, locked, resumed, checked, and only then given its name.
#pragma once

#include "loaders/hub/cache.h"
#include "loaders/hub/http.h"
#include "loaders/hub/hub.h"

// Succeeds without adding the file if the hub has none of that name. The first file found sets cache->commit,
// and the rest come from that commit. The request's name and revision have been checked.
bool download_file(Http *http, HubCache *cache, const HubRequest *request, const char *file, Error *error);
