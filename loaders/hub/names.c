#include "loaders/hub/names.h"

#include <stdio.h>
#include <string.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define FILE_LETTERS WORD "-.+=@,() "

// Whether the text is 1 to `max_parts` non-empty runs of `letters` between slashes, none starting with a dot.
static bool has_parts(const char *text, const char *letters, int max_parts) {
  if (strlen(text) > NAME_MAX_BYTES) return false;
  for (int part = 0; part < max_parts; part++) {
    const size_t length = strspn(text, letters);
    if (length == 0 || text[0] == '.') return false;
    if (text[length] != '/') return text[length] == '\0';
    text += length + 1;
  }
  return false;
}

// In the cache "--" stands for the slash, so a name with a dash beside either could pose as another.
bool name_is_repository(const char *text) {
  return has_parts(text, WORD "-.", 2) && text[0] != '-' && !strstr(text, "--") && !strstr(text, "-/") &&
         !strstr(text, "/-") && !strstr(text, "..");
}

bool name_is_revision(const char *text) { return has_parts(text, FILE_LETTERS, NAME_MAX_BYTES); }
bool name_is_file(const char *text) { return has_parts(text, FILE_LETTERS, 1); }

// No dots, so that a blob cannot take the name of another's unfinished download.
bool name_is_etag(const char *text) { return has_parts(text, WORD "-+=:", 1); }

bool name_is_hex(const char *text, size_t digits) {
  return strspn(text, "0123456789abcdef") == digits && text[digits] == '\0';
}

static UrlSegment escape_all_but(const char *kept, const char *name) {
  UrlSegment segment = {{0}};
  char *out = segment.text;
  for (int i = 0; name[i] && i < NAME_MAX_BYTES; i++)
    out += snprintf(out, 4, strchr(kept, name[i]) ? "%c" : "%%%02X", (unsigned char)name[i]);
  return segment;
}

UrlSegment name_escape(const char *name) { return escape_all_but(WORD "-.", name); }
UrlSegment name_escape_file(const char *file) { return escape_all_but(WORD "-./", file); }
