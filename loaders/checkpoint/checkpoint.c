#include "loaders/checkpoint/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/mistakes.h"
#include "loaders/checkpoint/packed.h"

static const char single_name[] = "model.safetensors";
static const char index_name[] = "model.safetensors.index.json";

static bool has_shard(const Checkpoint *checkpoint, const char *name) {
  for (size_t i = 0; i < checkpoint->shard_count; i++) {
    if (strcmp(path_name(checkpoint->shards[i].path), name) == 0) return true;
  }
  return false;
}

static bool add_shard(Checkpoint *checkpoint, const char *name, Error *error) {
  if (!grow_array(&checkpoint->shards, &checkpoint->shard_capacity, checkpoint->shard_count + 1,
                  sizeof(Shard), error)) {
    return false;
  }
  char *path = path_join(checkpoint->folder, name, error);
  if (path) checkpoint->shards[checkpoint->shard_count++] = (Shard){.path = path};
  return path != NULL;
}

void shard_close(Shard *shard) {
  safetensors_close(&shard->contents);
  file_unmap(&shard->mapping);
  free(shard->path);
}

static void drop_shards(Checkpoint *checkpoint) {
  while (checkpoint->shard_count) shard_close(&checkpoint->shards[--checkpoint->shard_count]);
}

static bool set_path(Checkpoint *checkpoint, const char *name, Error *error) {
  free(checkpoint->path);
  checkpoint->path = path_join(checkpoint->folder, name, error);
  return checkpoint->path != NULL;
}

static bool list_one_file(Checkpoint *checkpoint, const char *name, Error *error) {
  drop_shards(checkpoint);
  return set_path(checkpoint, name, error) && add_shard(checkpoint, name, error);
}

bool has_control_character(const char *name) {
  for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
    if (*c < ' ' || *c == 0x7F || (c[0] == 0xC2 && c[1] < 0xA0)) return true;
  }
  return false;
}

bool is_plain_name(const char *name) {
  return name[0] && !has_control_character(name) && !strpbrk(name, "/\\") && strcmp(name, ".") != 0 &&
         strcmp(name, "..") != 0;
}

// Only the map's values matter: each shard says what it holds, and the map may list a tied tensor that none
// does.
static bool list_mapped_shards(Checkpoint *checkpoint, const Json *index, Error *error) {
  const Json map = json_field(index, "weight_map");
  if (!json_require(&map, NULL, json_type_object, error)) return false;
  json_object_iter member;
  json_object_object_foreachC(map.value, member) {
    const char *name = "";
    if (!json_get_text(&name, NULL, &map, member.key, error)) return false;
    if (!is_plain_name(name)) {
      return JSON_FAIL(error, ERROR_FILE, &map, member.key, "\"%s\" is not a plain file name",
                       json_excerpt(name).text);
    }
    if (has_shard(checkpoint, name)) continue;
    if (checkpoint->shard_count == CHECKPOINT_MAX_SHARDS) {
      return JSON_FAIL(error, ERROR_FILE, &map, NULL, "names more than the limit of %d shards",
                       CHECKPOINT_MAX_SHARDS);
    }
    if (!add_shard(checkpoint, name, error)) return false;
  }
  return checkpoint->shard_count || JSON_FAIL(error, ERROR_FILE, &map, NULL, "is empty");
}

static bool list_index(Checkpoint *checkpoint, Error *error) {
  Json index = {0};
  const bool listed = set_path(checkpoint, index_name, error) &&
                      json_read_file(&index, checkpoint->path, CHECKPOINT_MAX_INDEX_BYTES, error) &&
                      list_mapped_shards(checkpoint, &index, error);
  json_close(&index);
  return listed;
}

static bool list_folder(Checkpoint *checkpoint, const char *folder, Error *error) {
  checkpoint->folder = format_text(error, "%s", folder);
  if (!checkpoint->folder) return false;
  if (path_exists_in(folder, single_name)) return list_one_file(checkpoint, single_name, error);
  if (path_exists_in(folder, index_name)) return list_index(checkpoint, error);
  explain_missing_weights(folder, error);
  return false;
}

static bool list_file(Checkpoint *checkpoint, const char *path, Error *error) {
  if (!path_exists(path)) return FAIL(error, ERROR_FILE, "%s: cannot open: %m", path);
  checkpoint->folder = path_parent(path, error);
  if (!checkpoint->folder) return false;
  const char *name = path_name(path);
  if (strcmp(name, single_name) != 0 && path_exists_in(checkpoint->folder, index_name)) {
    if (!list_index(checkpoint, error)) return false;
    if (has_shard(checkpoint, name) || strcmp(name, index_name) == 0) return true;
  }
  return list_one_file(checkpoint, name, error);
}

bool shard_map(Shard *shard, Error *error) {
  if (!file_map(&shard->mapping, shard->path, error) ||
      !safetensors_parse(&shard->contents, shard->path, shard->mapping.bytes, shard->mapping.size, error)) {
    return false;
  }
  for (size_t i = 0; i < shard->contents.count; i++) shard->contents.tensors[i].mapping = &shard->mapping;
  return true;
}

static bool open_shard(Shard *shard, const char *index_path, Error *error) {
  if (!path_exists(shard->path)) {
    return FAIL(error, ERROR_FILE, "%s: shard %s is missing; download it into the same folder", index_path,
                path_name(shard->path));
  }
  if (!shard_map(shard, error)) return false;
  for (size_t i = 0; i < shard->contents.count; i++) {
    if (explain_wrong_tensor(shard->path, shard->contents.tensors[i].name, error)) return false;
  }
  return true;
}

bool checkpoint_present(const char *folder) {
  return path_exists_in(folder, single_name) || path_exists_in(folder, index_name);
}

bool checkpoint_open(Checkpoint *out, const char *source, Error *error) {
  *out = (Checkpoint){0};
  bool opened = path_is_folder(source) ? list_folder(out, source, error) : list_file(out, source, error);
  for (size_t i = 0; opened && i < out->shard_count; i++)
    opened = open_shard(&out->shards[i], out->path, error);
  if (!opened) checkpoint_close(out);
  return opened;
}

void checkpoint_close(Checkpoint *checkpoint) {
  drop_shards(checkpoint);
  for (size_t i = 0; i < checkpoint->packed_count; i++) free(checkpoint->packed[i].name);
  free(checkpoint->packed);
  free(checkpoint->shards);
  free(checkpoint->path);
  free(checkpoint->folder);
  *checkpoint = (Checkpoint){0};
}
