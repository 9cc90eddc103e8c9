// The environment variables that huggingface_hub reads, with the same meaning. Empty counts as unset.
#pragma once

#include <limits.h>

#include "engine/base/error.h"

enum { TOKEN_MAX_BYTES = 4096 };

typedef struct {
  char endpoint[PATH_MAX];             // without a final slash
  char token[TOKEN_MAX_BYTES + 1];     // or empty
  char token_source[PATH_MAX];         // its variable or file
  const char *certificates;            // a file, or NULL for the system's
  long head_timeout_s, get_timeout_s;  // the longest silence
} NetworkSettings;

const char *settings_offline(void);  // the variable that forbids downloads, or NULL
bool settings_use_links(void);
bool settings_cache_folder(char out[PATH_MAX], Error *error);
bool settings_network(NetworkSettings *out, Error *error);

// Formats a path or URL, and fails where it would be cut.
__attribute__((format(printf, 3, 4))) bool format_path(char out[PATH_MAX], Error *error, const char *format,
                                                       ...);
