// SHA-256 (FIPS 180-4), which the hub uses as the etag of large files.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { SHA256_BLOCK_BYTES = 64, SHA256_HEX_DIGITS = 64 };

typedef struct {
  uint32_t state[8];
  uint64_t length;
  uint8_t pending[SHA256_BLOCK_BYTES];  // the first length % SHA256_BLOCK_BYTES bytes count
} Sha256;

Sha256 sha256_start(void);
void sha256_add(Sha256 *hash, const void *data, size_t size);
void sha256_finish(Sha256 *hash, char hex[SHA256_HEX_DIGITS + 1]);
