// A checkpoint's weights on disk: one safetensors file, or the shards that an index names, mapped.
#pragma once

#include "loaders/checkpoint/safetensors.h"

enum { CHECKPOINT_MAX_SHARDS = 1024, CHECKPOINT_MAX_INDEX_BYTES = 16 << 20 };

typedef struct {
  char *path;
  Mapping mapping;
  Safetensors contents;
} Shard;

// Maps and parses the file at shard->path. The shard must not move afterwards.
bool shard_map(Shard *shard, Error *error);
void shard_close(Shard *shard);

typedef struct {
  char *folder;  // where config.json and the tokenizer's files belong
  char *path;    // of the one file or of the index, for messages
  Shard *shards;
  size_t shard_count, shard_capacity;
  struct PackedMatrix *packed;  // from packed_gather
  size_t packed_count;
} Checkpoint;

// Whether the folder has weights, in one file or by an index.
bool checkpoint_present(const char *folder);

// For a name from a file, before it becomes a path that messages show.
bool has_control_character(const char *name);
// Whether it neither has one nor leads out of its folder.
bool is_plain_name(const char *name);

// `source` is a folder or a file; a file that the index beside it names stands for all the shards. On failure
// `out` is empty.
bool checkpoint_open(Checkpoint *out, const char *source, Error *error);
void checkpoint_close(Checkpoint *checkpoint);
