#include "loaders/hub/download.h"

#include <errno.h>
#include <sha2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "loaders/hub/settings.h"
#include "loaders/json.h"

enum { MAX_FRUITLESS_TRIES = 4, PAUSE_MS = 100, HASH_CHUNK_BYTES = 1 << 14 };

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
  SHA2_CTX hash;  // of the partial file's first `hashed` bytes
  off_t hashed;
  uint64_t furthest;  // the most bytes held so far: a try that gets further is not fruitless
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

static bool refused(const Download *download, Error *error) {
  const char *code = download->response.error_code, *hub = http_hub(download->http);
  const long status = download->response.status;
  if (strcmp(code, "GatedRepo") == 0)
    return FAIL(error, ERROR_FILE, "the model is gated: accept its terms on its page, and " NEEDS_TOKEN);
  if (strcmp(code, "RevisionNotFound") == 0)
    return FAIL(error, ERROR_FILE, "the model has no revision \"%s\"", download->request->revision);
  if (strcmp(code, "RepoNotFound") == 0 || status == 401)
    return FAIL(error, ERROR_FILE,
                "no such model at %s; check the name, or if the model is private, " NEEDS_TOKEN, hub);
  const bool passing = status == 408 || status == 429 || status >= 500;
  return FAIL(error, passing ? ERROR_NETWORK : ERROR_FILE, "%s answered HTTP %ld for %s%s", hub, status,
              download->file, passing ? "; try again later" : "");
}

// Every answer that names a commit must name the same one.
static bool pin_commit(Download *download, Error *error) {
  const char *commit = download->response.commit, *hub = http_hub(download->http);
  char *pinned = download->cache->commit;
  if (pinned[0])
    return !commit[0] || strcmp(commit, pinned) == 0 ||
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
  if (!format_path(path, error, "%s/resolve/%s/%s", request->name, name_escape(revision).text,
                   name_escape(download->file).text) ||
      !http_head(download->http, response, path,
                 &(HttpListener){.tick = tick_while_asking, .context = download}, error))
    return false;
  // Mirrors give no reason.
  const bool bare = !response->error_code[0] && (response->status == 403 || response->status == 404);
  *exists = !bare && strcmp(response->error_code, "EntryNotFound") != 0;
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
    struct stat theirs;
    if (stat(download->blob.partial_path, &theirs) == 0) download->blob.size = (uint64_t)theirs.st_size;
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

// The etag of a large file is its SHA-256.
static bool has_checksum(const Download *download) {
  return name_is_hex(download->etag, SHA256_DIGEST_STRING_LENGTH - 1);
}

// Hashes while the next bytes are on their way. It reads back from the disk, to cover earlier runs' bytes
// too.
static bool hash_new_bytes(Download *download, Error *error) {
  uint8_t chunk[HASH_CHUNK_BYTES];
  for (ssize_t count = has_checksum(download); count != 0;) {
    count = pread(download->blob.partial, chunk, sizeof chunk, download->hashed);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FAIL(error, ERROR_FILE, "cannot read %s: %m", download->blob.partial_path);
    SHA256Update(&download->hash, chunk, (size_t)count);
    download->hashed += count;
    if (count == sizeof chunk && !tick(download, error)) return false;
  }
  return true;
}

static bool receive(void *context, const char *bytes, size_t count, Error *error) {
  Download *download = context;
  if (!download->body_begun && !begin_body(download, error)) return false;
  if (count > download->size - download->blob.size) return reject(download, ERROR_NETWORK, "size", error);
  return blob_append(&download->blob, bytes, count, error) && hash_new_bytes(download, error);
}

static bool get_rest(Download *download, Error *error) {
  Blob *blob = &download->blob;
  const bool sized = download->size != UNKNOWN_SIZE;
  if (sized && !blob_check_room(blob, download->size - blob->size, error)) return false;
  download->body_begun = false;
  const HttpListener listener = {.receive = receive, .tick = tick, .context = download};
  if (!http_get(download->http, &download->response, blob->size, &listener, error)) return false;
  const long status = download->response.status;
  if (status == 416) return reject(download, ERROR_NETWORK, "range", error);
  if (status != 200 && status != 206) return refused(download, error);
  return !sized || blob->size == download->size || reject(download, ERROR_NETWORK, "size", error);
}

static bool fill_blob(Download *download, Error *error) {
  Blob *blob = &download->blob;
  if (!blob_begin(blob, error)) return false;
  if ((download->size == UNKNOWN_SIZE || blob->size > download->size) && !blob_discard(blob, error))
    return false;
  const bool resumed = blob->size > 0;
  SHA256Init(&download->hash);
  download->hashed = 0;
  if ((blob->size < download->size && !get_rest(download, error)) || !hash_new_bytes(download, error))
    return false;
  char hex[SHA256_DIGEST_STRING_LENGTH];
  // After a resume the old bytes may be at fault, which another try mends.
  if (has_checksum(download) && strcmp(SHA256End(&download->hash, hex), download->etag) != 0)
    return reject(download, resumed ? ERROR_NETWORK : ERROR_FILE, "SHA-256 checksum", error);
  return blob_finish(blob, error);
}

static bool try_once(Download *download, Error *error) {
  bool exists = false;
  if (!ask(download, &exists, error)) return false;
  if (!exists || cache_has(download->cache, download->file)) return true;
  if (!wait_for_lock(download, error)) return false;
  Blob *blob = &download->blob;
  struct stat held;
  const bool whole = cache_has(download->cache, download->file) ||
                     (stat(blob->path, &held) == 0 &&
                      (download->size == UNKNOWN_SIZE || download->size == (uint64_t)held.st_size));
  if ((!whole && !fill_blob(download, error)) || !blob_link(blob, download->cache, download->file, error))
    return false;
  const uint64_t size = download->size == UNKNOWN_SIZE ? blob->size : download->size;
  return size == 0 || report(download, size, size, error);
}

bool download_file(Http *http, HubCache *cache, const HubRequest *request, const char *file, Error *error) {
  Download download = {.http = http,
                       .cache = cache,
                       .request = request,
                       .file = file,
                       .size = UNKNOWN_SIZE,
                       .blob = {.lock = -1, .partial = -1}};
  for (int fruitless = 0;;) {
    const bool ok = try_once(&download, error);
    blob_close(&download.blob);
    // A hub that has never answered is not worth the wait.
    if (ok || error->kind != ERROR_NETWORK || !http_hub_answered(http)) return ok;
    if (download.blob.size > download.furthest) {
      download.furthest = download.blob.size;
      fruitless = 0;
    } else if (++fruitless == MAX_FRUITLESS_TRIES) {
      return false;
    }
    if (!pause_for(&download, fruitless * fruitless, error)) return false;
  }
}
