// One model's folder in the cache, laid out as huggingface_hub does it:
//
//   models--ORG--NAME/refs/REVISION           the commit
//   models--ORG--NAME/blobs/ETAG              a file's bytes
//   models--ORG--NAME/blobs/ETAG.incomplete   their start, from a download that stopped
//   models--ORG--NAME/snapshots/COMMIT/FILE   a relative link to the blob
//   .locks/models--ORG--NAME/ETAG.lock        held by whoever writes the blob
#pragma once

#include <limits.h>
#include <stdint.h>

#include "engine/base/error.h"
#include "loaders/hub/names.h"

typedef struct {
  char folder[PATH_MAX], locks[PATH_MAX];
  char commit[COMMIT_DIGITS + 1];  // empty until it is known
} HubCache;

// Touches no file. A revision that is itself a commit sets `commit`.
bool cache_locate(HubCache *cache, const char *repository, const char *revision, Error *error);

// Sets `commit` from the ref, if there is a sound one.
bool cache_read_ref(HubCache *cache, const char *revision, Error *error);
bool cache_write_ref(const HubCache *cache, const char *revision, Error *error);

// The path of a file in the commit's snapshot, or with NULL of the snapshot itself.
bool cache_path(char out[PATH_MAX], const HubCache *cache, const char *file, Error *error);
bool cache_has(const HubCache *cache, const char *file);

// A blob on its way into the cache. The lock only saves work, since cluster file systems may have none, or
// grant it on every node. So each download writes a partial file of its own, ETAG.RANDOM.incomplete.
typedef struct {
  char etag[NAME_MAX_BYTES + 1], path[PATH_MAX], partial_path[PATH_MAX];
  int lock, partial;  // descriptors, or -1
  uint64_t size;      // of the partial file
  bool resumable;     // closing leaves that file as ETAG.incomplete, and otherwise removes it
} Blob;

// Does not wait: *locked is false while another holds the lock. The blob must be closed in every case.
bool blob_try_lock(Blob *blob, bool *locked, const HubCache *cache, const char *etag, Error *error);
void blob_close(Blob *blob);

// The size of the longest partial file that other downloads of this blob have, running or not.
uint64_t blob_others_size(const Blob *blob, const HubCache *cache);

// Creates the partial file, as a copy of that one if it has at most `max_bytes`.
bool blob_begin(Blob *blob, const HubCache *cache, uint64_t max_bytes, Error *error);
bool blob_read(const Blob *blob, void *bytes, size_t count, uint64_t offset, Error *error);
bool blob_check_room(const Blob *blob, uint64_t bytes, Error *error);
bool blob_append(Blob *blob, const char *bytes, size_t count, Error *error);
bool blob_discard(Blob *blob, Error *error);

// Gives the partial file its final name, once its bytes are on the disk, and removes the others.
bool blob_finish(Blob *blob, const HubCache *cache, Error *error);

// Makes the finished blob the snapshot's `file`.
bool blob_link(const Blob *blob, const HubCache *cache, const char *file, Error *error);
