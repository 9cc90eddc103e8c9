// Models by hub name: found in the cache that huggingface_hub shares, and downloaded into it where missing.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/error.h"

// A name that holds a LoRA adapter and no whole model gives the adapter's files, and any tokenizer beside
// them.
typedef enum {
  HUB_MODEL,      // config, tokenizer and weights
  HUB_TOKENIZER,  // config and tokenizer, without the weights
  HUB_WEIGHTS,    // as HUB_MODEL, but the model may lack a tokenizer: for when another is given
  HUB_ADAPTER,    // the adapter's files, even beside a whole model
} HubFiles;

// Follows a download on the calling thread, also while it stalls. `file` is printable, and `total` is 0 where
// the hub gives no size. A file's last call has done == total > 0. Returning false cancels. `report` may be
// NULL.
typedef struct {
  bool (*report)(void *context, const char *file, uint64_t done, uint64_t total);
  void *context;
} HubProgress;

// Judges a snapshot folder in mid-download. A failure ends the download with that error.
typedef bool HubCheck(const char *folder, Error *error);

typedef struct {
  const char *name;      // "ORG/NAME" or "NAME"
  const char *revision;  // a branch, tag or commit; NULL or "" means "main"
  bool offline;          // use the cache alone, as HF_HUB_OFFLINE also asks
  HubFiles files;
  HubCheck *check_config, *check_tokenizer;  // each once its files are there, before any weights; may be NULL
  HubProgress progress;
  Notices notices;
} HubRequest;

// Whether `text` has the form of a hub name. A path that exists should win over it.
bool hub_is_name(const char *text);

// The snapshot folder that holds the request's files, to be released with free(). One that is complete in the
// cache is returned without touching the network or writing anything. Safe across threads and processes. The
// caller names the model in messages.
//
// ERROR_NETWORK    the hub is out of reach, offline is set or libcurl is absent, and the cache lacks a file
// ERROR_FILE       the hub has no such model, revision or file, or refuses access; the cache is unwritable
// ERROR_USAGE      the name or revision is malformed
// ERROR_CANCELLED  by `progress`; the next call resumes
char *hub_fetch(const HubRequest *request, Error *error);
