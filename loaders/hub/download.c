#include "loaders/hub/download.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "loaders/hub/checksum.h"
#include "loaders/hub/settings.h"
#include "loaders/json.h"

enum { MAX_FRUITLESS_TRIES = 4, PAUSE_MS = 100, PAUSES_PER_S = 1000 / PAUSE_MS };
// The hub counts requests over five minutes. Where it names no time, waits double up to the last of these.
enum { MAX_RATE_WAITS = 8, MAX_RATE_WAIT_S = 900, MAX_GUESSED_WAIT_S = 8 };

#define UNKNOWN_SIZE UINT64_MAX
#define NEEDS_TOKEN "set HF_TOKEN to a token that may read it"

typedef struct {
  Http *http;
  HubCache *cache;
  const HubRequest *request;
  const char *file;
  HttpResponse response;
  time_t asked_at;

  // What the hub says of the file.
  char etag[HTTP_FIELD_BYTES];
  uint64_t size;

  Blob blob;
  bool body_begun;
  Checksum checksum;
  // A try that gets further than any before is not fruitless, and starts both counts anew.
  uint64_t furthest;
  int fruitless, rate_waits;
} Download;

static bool report(const Download *download, uint64_t done, uint64_t total, Error *error) {
  const HubProgress *progress = &download->request->progress;
  return !progress->report || progress->report(progress->context, download->file, done, total) ||
         FAIL(error, ERROR_CANCELLED, "the download was cancelled; the next one resumes it");
}

// Stops a byte short, since done == total says that the file is in place.
static bool tick(void *context, Error *error) {
  const Download *download = context;
  const uint64_t total = download->size == UNKNOWN_SIZE ? 0 : download->size, done = download->blob.size;
  return report(download, total && done >= total ? total - 1 : done, total, error);
}

// Quiet at first, because the file may not exist.
static bool tick_while_asking(void *context, Error *error) {
  const Download *download = context;
  return time(NULL) - download->asked_at < 2 || tick(context, error);
}

static bool pause_for(Download *download, int pauses, Error *error) {
  for (int i = 0; i < pauses; i++) {
    if (!tick(download, error)) return false;
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_MS * 1000000L}, NULL);
  }
  return true;
}

static uint64_t parse_size(const char *text, char terminator) {
  const size_t digits = strspn(text, "0123456789");
  return digits > 0 && digits < 19 && text[digits] == terminator ? strtoull(text, NULL, 10) : UNKNOWN_SIZE;
}

static void explain_refusal(const Download *download, Error *error) {
  const HttpResponse *response = &download->response;
  const char *code = response->error_code, *hub = http_hub(download->http);
  const char *token = http_token_source(download->http);
  const long status = response->status;
  const bool is_unknown = strcmp(code, "RepoNotFound") == 0;
  const bool passing = status == 408 || status == 429 || status >= 500;
  if (status == 401 && response->had_token) {
    error_set(error, ERROR_FILE,
              "%s rejected the token from %s%s; it may have expired, so renew or remove it", hub, token,
              is_unknown ? ", or has no such model" : "");
  } else if (status == 401 && token) {
    error_set(
        error, ERROR_FILE,
        "%s redirects to another host, which gets no token and answered HTTP 401; check the name, or set "
        "HF_ENDPOINT to the hub itself",
        hub);
  } else if (strcmp(code, "GatedRepo") == 0) {
    error_set(error, ERROR_FILE, "the model is gated: accept its terms on its page, and " NEEDS_TOKEN);
  } else if (strcmp(code, "RevisionNotFound") == 0) {
    error_set(error, ERROR_FILE, "the model has no revision \"%s\"", download->request->revision);
  } else if (is_unknown || status == 401) {
    error_set(error, ERROR_FILE,
              "no such model at %s; check the name, or if the model is private, " NEEDS_TOKEN, hub);
  } else {
    error_set(error, passing ? ERROR_NETWORK : ERROR_FILE, "%s answered HTTP %ld for %s%s", hub, status,
              download->file, passing ? "; try again later" : "");
  }
}

static bool refused(const Download *download, Error *error) {
  explain_refusal(download, error);
  const size_t length = strlen(error->message);
  if (download->response.error_message[0]) {
    snprintf(error->message + length, sizeof error->message - length, "; the hub says \"%s\"",
             download->response.error_message);
  }
  return false;
}

// Mirrors give no reason for a file that they lack. A 403 with a message is about access, not about the file.
static bool is_absent(const HttpResponse *response) {
  if (response->error_code[0]) return strcmp(response->error_code, "EntryNotFound") == 0;
  return response->status == 404 || (response->status == 403 && !response->error_message[0]);
}

// Every answer that names a commit must name the same one. An answer without one is taken only from storage,
// or where the user named the commit: otherwise it may be a sign-in page.
static bool pin_commit(Download *download, Error *error) {
  const char *commit = download->response.commit, *hub = http_hub(download->http);
  char *pinned = download->cache->commit;
  if (pinned[0] && !commit[0] && (download->body_begun || strcmp(pinned, download->request->revision) == 0))
    return true;
  if (pinned[0] && commit[0])
    return strcmp(commit, pinned) == 0 ||
           FAIL(error, ERROR_FILE, "%s sent %s from commit \"%s\", not %s; try again", hub, download->file,
                json_excerpt(commit).text, pinned);
  if (!name_is_hex(commit, COMMIT_DIGITS))
    return FAIL(error, ERROR_NETWORK,
                "%s does not answer as a hub does (X-Repo-Commit is \"%s\"); check HF_ENDPOINT and any proxy "
                "or sign-in page",
                hub, json_excerpt(commit).text);
  memcpy(pinned, commit, COMMIT_DIGITS + 1);
  return true;
}

static bool read_etag(Download *download, Error *error) {
  const HttpResponse *response = &download->response;
  const char *sent = response->linked_etag[0] ? response->linked_etag : response->etag;
  const char *start = sent + (strncmp(sent, "W/", 2) == 0 ? 2 : 0);
  size_t length = strlen(start);
  if (length >= 2 && start[0] == '"' && start[length - 1] == '"') {
    start++;
    length -= 2;
  }
  memcpy(download->etag, start, length);
  download->etag[length] = '\0';
  return name_is_etag(download->etag) ||
         FAIL(error, ERROR_FILE, "%s gave %s the unusable etag '%s'; check HF_ENDPOINT",
              http_hub(download->http), download->file, json_excerpt(sent).text);
}

static bool ask(Download *download, bool *exists, Error *error) {
  const HubRequest *request = download->request;
  const char *revision = download->cache->commit[0] ? download->cache->commit : request->revision;
  HttpResponse *response = &download->response;
  char path[PATH_MAX];
  download->asked_at = time(NULL);
  download->body_begun = false;
  if (!format_path(path, error, "%s/resolve/%s/%s", request->name, name_escape(revision).text,
                   name_escape_file(download->file).text) ||
      !http_head(download->http, response, path,
                 &(HttpListener){.tick = tick_while_asking, .context = download}, error))
    return false;
  *exists = !is_absent(response);
  if (!*exists) return true;
  const bool redirected = response->status / 100 == 3 && response->location[0];
  if (response->status != 200 && !redirected) return refused(download, error);
  // A redirect's Content-Length is that of its own body.
  download->size =
      parse_size(response->linked_size[0] || redirected ? response->linked_size : response->length, '\0');
  return pin_commit(download, error) && read_etag(download, error);
}

static bool wait_for_lock(Download *download, Error *error) {
  for (bool waited = false;; waited = true) {
    bool locked = false;
    if (!blob_try_lock(&download->blob, &locked, download->cache, download->etag, error)) return false;
    if (locked) return true;
    blob_close(&download->blob);
    if (!waited) notice(&download->request->notices, "waiting for another download of %s", download->file);
    download->blob.size = blob_others_size(&download->blob, download->cache);
    if (!pause_for(download, 1, error)) return false;
  }
}

// Drops bytes that cannot be the file's, so that the next try starts afresh.
static bool reject(Download *download, ErrorKind kind, const char *fault, Error *error) {
  return blob_discard(&download->blob, error) &&
         FAIL(error, kind,
              "%s arrived with the wrong %s and was discarded; try again, or check HF_ENDPOINT and any proxy",
              download->file, fault);
}

static bool begin_body(Download *download, Error *error) {
  download->body_begun = true;
  if (!pin_commit(download, error)) return false;
  if (download->response.status == 200) return blob_discard(&download->blob, error);  // Range was ignored
  const char *range = download->response.range;
  return (strncmp(range, "bytes ", 6) == 0 && parse_size(range + 6, '-') == download->blob.size) ||
         reject(download, ERROR_NETWORK, "range", error);
}

static bool receive(void *context, const char *bytes, size_t count, Error *error) {
  Download *download = context;
  if (!download->body_begun && !begin_body(download, error)) return false;
  if (count > download->size - download->blob.size) return reject(download, ERROR_NETWORK, "size", error);
  return blob_append(&download->blob, bytes, count, error) &&
         checksum_update(&download->checksum, &download->blob,
                         &(HttpListener){.tick = tick, .context = download}, error);
}

static bool get_rest(Download *download, Error *error) {
  Blob *blob = &download->blob;
  const bool sized = download->size != UNKNOWN_SIZE;
  if (sized && !blob_check_room(blob, download->size - blob->size, error)) return false;
  const HttpListener listener = {.receive = receive, .tick = tick, .context = download};
  if (!http_get(download->http, &download->response, blob->size, &listener, error)) return false;
  const long status = download->response.status;
  if (status == 416) return reject(download, ERROR_NETWORK, "range", error);
  if (status != 200 && status != 206) return refused(download, error);
  return !sized || blob->size == download->size || reject(download, ERROR_NETWORK, "size", error);
}

static bool fill_blob(Download *download, Error *error) {
  Blob *blob = &download->blob;
  const uint64_t resumable = download->size == UNKNOWN_SIZE ? 0 : download->size;
  if (blob->partial < 0 && !blob_begin(blob, download->cache, resumable, error)) return false;
  if (blob->size > resumable && !blob_discard(blob, error)) return false;
  const bool resumed = blob->size > 0;
  checksum_start(&download->checksum);
  const char *fault = NULL;
  if ((blob->size < download->size && !get_rest(download, error)) ||
      !checksum_finish(&fault, &download->checksum, blob, &(HttpListener){.tick = tick, .context = download},
                       error))
    return false;
  // After a resume the old bytes may be at fault, which another try mends.
  if (fault) return reject(download, resumed ? ERROR_NETWORK : ERROR_FILE, fault, error);
  if (blob_finish(blob, download->cache, error)) return true;
  // Without working locks, another download may have taken a stalled partial file for an abandoned one.
  if (!path_exists(blob->partial_path)) error->kind = ERROR_NETWORK;
  blob_close(blob);
  return false;
}

// Without links a blob moves into the snapshot, so that is looked at last.
static bool is_whole(const Download *download) {
  struct stat held;
  return (stat(download->blob.path, &held) == 0 &&
          (download->size == UNKNOWN_SIZE || download->size == (uint64_t)held.st_size)) ||
         cache_has(download->cache, download->file);
}

// The blob stays open from one try to the next.
static bool try_once(Download *download, Error *error) {
  bool exists = false;
  if (!ask(download, &exists, error)) return false;
  if (!exists || cache_has(download->cache, download->file)) return true;
  Blob *blob = &download->blob;
  if (strcmp(blob->etag, download->etag) != 0) blob_close(blob);
  if (blob->lock < 0 && !wait_for_lock(download, error)) return false;
  // A download that finishes first removes this one's partial file.
  if (!is_whole(download) && !fill_blob(download, error) &&
      (error->kind == ERROR_CANCELLED || !is_whole(download)))
    return false;
  blob->resumable = false;
  if (!blob_link(blob, download->cache, download->file, error)) return false;
  const uint64_t size = download->size == UNKNOWN_SIZE ? blob->size : download->size;
  return size == 0 || report(download, size, size, error);
}

static bool wait_out_limit(Download *download, Error *error) {
  const HttpResponse *response = &download->response;
  const char *hub = http_hub(download->http);
  const long seconds =
      response->wait_s >= 0 ? response->wait_s : min_int(1 << download->rate_waits, MAX_GUESSED_WAIT_S);
  if (seconds > MAX_RATE_WAIT_S)
    return FAIL(error, ERROR_NETWORK, "%s answered HTTP %ld and asks for a wait of %ld s; try again then",
                hub, response->status, seconds);
  if (download->rate_waits++ == MAX_RATE_WAITS) return false;
  notice(&download->request->notices, "%s %s (HTTP %ld); waiting %ld s before asking for %s again", hub,
         response->status == 429 ? "limits the rate of requests" : "is busy", response->status, seconds,
         download->file);
  return pause_for(download, (int)seconds * PAUSES_PER_S, error);
}

// After a failed try: waits and returns true if another is worthwhile, and otherwise leaves an error.
static bool prepare_retry(Download *download, Error *error) {
  // A hub that has never answered is not worth the wait.
  if (error->kind != ERROR_NETWORK || !http_hub_answered(download->http)) return false;
  const bool gained = download->blob.size > download->furthest;
  if (gained) {
    download->furthest = download->blob.size;
    download->fruitless = download->rate_waits = 0;
  }
  const HttpResponse *response = &download->response;
  if (response->status == 429 || (response->status >= 400 && response->wait_s >= 0))
    return wait_out_limit(download, error);
  if (!gained && ++download->fruitless == MAX_FRUITLESS_TRIES) return false;
  return pause_for(download, download->fruitless * download->fruitless, error);
}

bool download_file(Http *http, HubCache *cache, const HubRequest *request, const char *file, Error *error) {
  Download download = {.http = http,
                       .cache = cache,
                       .request = request,
                       .file = file,
                       .size = UNKNOWN_SIZE,
                       .blob = {.lock = -1, .partial = -1}};
  bool ok = try_once(&download, error);
  while (!ok && prepare_retry(&download, error)) ok = try_once(&download, error);
  blob_close(&download.blob);
  return ok;
}
