// Paths and whole files. Every error names the path and the system's reason.
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

// New strings: "folder/name", and the folder that holds `path` ("." for a bare name).
char *path_join(const char *folder, const char *name, Error *error);
char *path_parent(const char *path, Error *error);

// What follows the last slash.
const char *path_name(const char *path);

// These follow symbolic links, so one that dangles does not exist.
bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool path_exists_in(const char *folder, const char *name);

bool path_has_suffix(const char *path, const char *suffix);

// A regular file's bytes, followed by a NUL that *size does not count. A file above `max_bytes` is refused
// unread.
char *file_read(const char *path, size_t max_bytes, size_t *size, Error *error);

// Writes every byte to a descriptor, through interruptions. After a failure errno has the reason.
bool file_write_all(int file, const void *bytes, size_t count);

// Makes the folders above `path`, as mkdir -p does. After a failure errno has the reason too.
bool file_make_parents(const char *path, Error *error);

// Replaces the file by `head` and then `body`, making its folders. Readers see the old file or the new one,
// also after a crash, which may leave a PATH.*.draft behind.
bool file_replace(const char *path, const char *head, const void *body, size_t body_bytes, Error *error);

// A regular file, mapped read-only. The file must not shrink while it is mapped.
typedef struct {
  const unsigned char *bytes;  // NULL for an empty file
  size_t size;
} Mapping;

bool file_map(Mapping *out, const char *path, Error *error);
void file_unmap(Mapping *mapping);

// Takes the mapping's pages out of resident memory. They stay readable, also by threads that are reading now.
void file_release(const Mapping *mapping);
