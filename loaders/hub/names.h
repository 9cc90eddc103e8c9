// What may become part of a path or a URL. Everything that a user or a server names is checked here first.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { COMMIT_DIGITS = 40, NAME_MAX_BYTES = 200 };

bool name_is_repository(const char *text);  // "ORG/NAME" or "NAME"
bool name_is_revision(const char *text);    // may have several parts, as "refs/pr/1" does
bool name_is_file(const char *text);        // one visible path component
bool name_is_etag(const char *text);
bool name_is_hex(const char *text, size_t digits);  // lower case

// A checked revision or file name as one segment of a URL.
typedef struct {
  char text[3 * NAME_MAX_BYTES + 1];
} UrlSegment;
UrlSegment name_escape(const char *name);
UrlSegment name_escape_file(const char *file);  // which may lie one folder down
