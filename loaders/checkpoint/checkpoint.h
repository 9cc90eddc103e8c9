// A checkpoint's weights on disk: one safetensors file, or the shards that an index names, mapped.
#pragma once

#include "loaders/checkpoint/safetensors.h"

enum { CHECKPOINT_MAX_SHARDS = 1024, CHECKPOINT_MAX_INDEX_BYTES = 16 << 20 };

typedef struct {
  char *path;
  Mapping mapping;
  Safetensors contents;
} Shard;

typedef struct {
  char *folder;  // where config.json and the tokenizer's files belong
  char *path;    // of the one file or of the index, for messages
  Shard *shards;
  size_t shard_count, shard_capacity;
} Checkpoint;

// `source` is a folder or a file; a file that the index beside it names stands for all the shards. On failure
// `out` is empty.
bool checkpoint_open(Checkpoint *out, const char *source, const Notices *notices, Error *error);
void checkpoint_close(Checkpoint *checkpoint);
