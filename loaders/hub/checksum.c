#include "loaders/hub/checksum.h"

#include <sha1.h>
#include <stdio.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 14 };

static bool is_sha256(const Blob *blob) { return name_is_hex(blob->etag, SHA256_DIGEST_STRING_LENGTH - 1); }

void checksum_start(Checksum *sum) {
  SHA256Init(&sum->sha256);
  sum->hashed = 0;
}

// Reads on from *offset, and moves it. Returns the count, or 0 after a failure.
static size_t read_chunk(uint8_t chunk[CHUNK_BYTES], uint64_t *offset, const Blob *blob,
                         const HttpListener *listener, Error *error) {
  const size_t count = blob->size - *offset < CHUNK_BYTES ? blob->size - *offset : CHUNK_BYTES;
  if (!blob_read(blob, chunk, count, *offset, error)) return 0;
  *offset += count;
  return count < CHUNK_BYTES || listener->tick(listener->context, error) ? count : 0;
}

bool checksum_update(Checksum *sum, const Blob *blob, const HttpListener *listener, Error *error) {
  uint8_t chunk[CHUNK_BYTES];
  while (is_sha256(blob) && sum->hashed < blob->size) {
    const size_t count = read_chunk(chunk, &sum->hashed, blob, listener, error);
    if (!count) return false;
    SHA256Update(&sum->sha256, chunk, count);
  }
  return true;
}

// Git hashes the size first, which a hub need not announce, so this waits for the whole file. Some mirrors
// give the SHA-1 of the bytes alone.
static bool check_sha1(const char **fault, const Blob *blob, const HttpListener *listener, Error *error) {
  SHA1_CTX git, plain;
  SHA1Init(&git);
  SHA1Init(&plain);
  uint8_t chunk[CHUNK_BYTES];
  const int header = snprintf((char *)chunk, sizeof chunk, "blob %llu", (unsigned long long)blob->size);
  SHA1Update(&git, chunk, (size_t)header + 1);
  for (uint64_t offset = 0; offset < blob->size;) {
    const size_t count = read_chunk(chunk, &offset, blob, listener, error);
    if (!count) return false;
    SHA1Update(&git, chunk, count);
    SHA1Update(&plain, chunk, count);
  }
  char hex[SHA1_DIGEST_STRING_LENGTH];
  if (strcmp(SHA1End(&git, hex), blob->etag) != 0 && strcmp(SHA1End(&plain, hex), blob->etag) != 0)
    *fault = "SHA-1 checksum";
  return true;
}

bool checksum_finish(const char **fault, Checksum *sum, const Blob *blob, const HttpListener *listener,
                     Error *error) {
  *fault = NULL;
  if (name_is_hex(blob->etag, SHA1_DIGEST_STRING_LENGTH - 1)) return check_sha1(fault, blob, listener, error);
  if (!checksum_update(sum, blob, listener, error)) return false;
  char hex[SHA256_DIGEST_STRING_LENGTH];
  if (is_sha256(blob) && strcmp(SHA256End(&sum->sha256, hex), blob->etag) != 0) *fault = "SHA-256 checksum";
  return true;
}
