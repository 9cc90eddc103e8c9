// Paths and whole files. Every error names the path and the system's reason.
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

// New strings: "folder/name", and the folder that holds `path` ("." for a bare name).
char *path_join(const char *folder, const char *name, Error *error);
char *path_parent(const char *path, Error *error);

// These follow symbolic links, so one that dangles does not exist.
bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool path_exists_in(const char *folder, const char *name);

bool path_has_suffix(const char *path, const char *suffix);

// A regular file's bytes, followed by a NUL that *size does not count. A file above `max_bytes` is refused
// unread.
char *file_read(const char *path, size_t max_bytes, size_t *size, Error *error);

// A regular file, mapped read-only. The file must not shrink while it is mapped.
typedef struct {
  const unsigned char *bytes;  // NULL for an empty file
  size_t size;
} Mapping;

bool file_map(Mapping *out, const char *path, Error *error);
void file_unmap(Mapping *mapping);

// Takes the mapping's pages out of resident memory. They stay readable, also by threads that are reading now.
void file_release(const Mapping *mapping);
