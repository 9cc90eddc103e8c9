// Checks a download against its etag. A large file's is its SHA-256, and a small one's is its id in Git. An
// etag of any other form says nothing about the bytes.
#pragma once

#include <sha2.h>

#include "loaders/hub/cache.h"
#include "loaders/hub/http.h"

// Of the partial file's first `hashed` bytes. It reads them back from the disk, to cover an earlier run's
// too.
typedef struct {
  SHA2_CTX sha256;
  uint64_t hashed;
} Checksum;

void checksum_start(Checksum *sum);

// Catches up with the file, so that hashing overlaps the download. `listener` ticks during a long read.
bool checksum_update(Checksum *sum, const Blob *blob, const HttpListener *listener, Error *error);

// Sets *fault to the name of the checksum that the whole file fails, or to NULL.
bool checksum_finish(const char **fault, Checksum *sum, const Blob *blob, const HttpListener *listener,
                     Error *error);
