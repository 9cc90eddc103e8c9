#include "loaders/hub/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"

enum { HEAD_TIMEOUT_S = 10, GET_TIMEOUT_S = 30, MAX_TIMEOUT_S = 3600 };

bool format_path(char out[PATH_MAX], Error *error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(out, PATH_MAX, format, arguments);
  va_end(arguments);
  return (length >= 0 && length < PATH_MAX) || FAIL(error, ERROR_FILE, "the path %.60s... is too long", out);
}

static const char *variable(const char *name, const char *fallback) {
  const char *value = getenv(name);
  return value && *value ? value : fallback;
}

// Replaces each $NAME and ${NAME} that is set.
static bool expand_variables(char path[PATH_MAX], Error *error) {
  static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (char *at = strchr(path, '$'); at; at = strchr(at, '$')) {
    char name[PATH_MAX], rest[PATH_MAX];
    const bool braced = at[1] == '{';
    const char *start = at + 1 + braced, *end = start + strspn(start, letters);
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    const char *value = !braced || *end == '}' ? getenv(name) : NULL;
    if (value && !(format_path(rest, error, "%.*s%s%s", (int)(at - path), path, value, end + braced) &&
                   format_path(path, error, "%s", rest)))
      return false;
    at += value ? strlen(value) : 1;
  }
  return true;
}

// Joins the three, with the home folder for a leading "~": values from .env files and Dockerfiles arrive
// unexpanded.
static bool expand(char out[PATH_MAX], const char *base, const char *middle, const char *end, Error *error) {
  const bool tilde = base[0] == '~' && (base[1] == '/' || base[1] == '\0');
  const char *home = tilde ? variable("HOME", NULL) : "";
  if (!home) return FAIL(error, ERROR_FILE, "HOME is not set: set it, or set HF_HOME to a folder for models");
  return format_path(out, error, "%s%s%s%s", home, base + tilde, middle, end) && expand_variables(out, error);
}

// `chosen` if it is set, else `name` in the Hugging Face home folder.
static bool locate(char out[PATH_MAX], const char *chosen, const char *name, Error *error) {
  if (chosen) return expand(out, chosen, "", "", error);
  const char *home = variable("HF_HOME", NULL);
  if (home) return expand(out, home, "/", name, error);
  return expand(out, variable("XDG_CACHE_HOME", "~/.cache"), "/huggingface/", name, error);
}

static bool is_true(const char *name) {
  static const char *const truths[] = {"1", "ON", "YES", "TRUE"};
  const char *value = variable(name, "");
  for (size_t i = 0; i < COUNT_OF(truths); i++)
    if (strcasecmp(value, truths[i]) == 0) return true;
  return false;
}

const char *settings_offline(void) {
  const char *name = variable("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
  return is_true(name) ? name : NULL;
}

bool settings_use_links(void) { return !is_true("HF_HUB_DISABLE_SYMLINKS"); }

bool settings_cache_folder(char out[PATH_MAX], Error *error) {
  return locate(out, variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", NULL)), "hub", error);
}

// The token goes into a header, so it must be one printable word. No message shows it.
static bool take_token(char *out, const char *text, const char *source, Error *error) {
  static const char blanks[] = " \t\r\n";
  text += strspn(text, blanks);
  size_t length = 0;
  while (text[length] > ' ' && text[length] <= '~') length++;
  if (length > TOKEN_MAX_BYTES || text[length + strspn(text + length, blanks)] != '\0')
    return FAIL(error, ERROR_FILE, "%s does not hold a token: it must be one word of printable ASCII",
                source);
  memcpy(out, text, length);
  out[length] = '\0';
  return true;
}

static bool read_token(char *out, char path[PATH_MAX], Error *error) {
  out[0] = '\0';
  if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return true;
  const char *name = variable("HF_TOKEN", NULL) ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
  const char *given = variable(name, NULL);
  if (given) return format_path(path, error, "%s", name) && take_token(out, given, name, error);
  Error no_home;
  // In a home folder that several people share, the token may be someone else's and unreadable.
  if (!locate(path, variable("HF_TOKEN_PATH", NULL), "token", &no_home) || access(path, R_OK) != 0)
    return true;
  size_t size = 0;
  char *text = file_read(path, TOKEN_MAX_BYTES, &size, error);
  const bool ok = text && take_token(out, text, path, error);
  free(text);
  return ok;
}

static long seconds(const char *name, long fallback) {
  const long value = strtol(variable(name, ""), NULL, 10);
  if (value <= 0) return fallback;
  return value < MAX_TIMEOUT_S ? value : MAX_TIMEOUT_S;
}

bool settings_network(NetworkSettings *out, Error *error) {
  out->certificates = variable("SSL_CERT_FILE", variable("CURL_CA_BUNDLE", NULL));
  out->head_timeout_s = seconds("HF_HUB_ETAG_TIMEOUT", HEAD_TIMEOUT_S);
  out->get_timeout_s = seconds("HF_HUB_DOWNLOAD_TIMEOUT", GET_TIMEOUT_S);
  if (!format_path(out->endpoint, error, "%s", variable("HF_ENDPOINT", "https://huggingface.co")))
    return false;
  for (size_t end = strlen(out->endpoint); end > 0 && out->endpoint[end - 1] == '/'; end--)
    out->endpoint[end - 1] = '\0';
  return read_token(out->token, out->token_source, error);
}
