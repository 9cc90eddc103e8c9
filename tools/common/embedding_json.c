#include "tools/common/embedding_json.h"

static void put_base64(TextBuffer *json, const char *key, const unsigned char *bytes, size_t count) {
  static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const size_t length = (count + 2) / 3 * 4;
  json_put_raw(json, key, "\"", 1);
  char *out = buffer_reserve(json, length);
  if (!out) return;
  for (size_t at = 0; at < count; at += 3) {
    const size_t left = count - at;
    const unsigned group =
        bytes[at] << 16 | (left > 1 ? bytes[at + 1] << 8 : 0) | (left > 2 ? bytes[at + 2] : 0);
    for (size_t i = 0; i < 4; i++) *out++ = (char)(i <= left ? digits[group >> (18 - 6 * i) & 63] : '=');
  }
  buffer_cut(json, json->length + length);
  buffer_put(json, "\"");
}

static void put_numbers(TextBuffer *json, const char *key, const float *values, size_t count) {
  json_begin(json, key, '[');
  for (size_t i = 0; i < count; i++) json_put_number(json, NULL, values[i]);
  json_end(json, ']');
}

void emit_embedding(TextBuffer *json, const minf_request *request, bool per_token, bool as_base64) {
  size_t rows = 0, width = 0;
  const float *values = minf_request_embedding(request, &rows, &width);
  const char *key = per_token ? NULL : "embedding";
  if (per_token) json_begin(json, "embedding", '[');
  for (size_t row = 0; row < rows; row++, values += width) {
    if (as_base64) {
      put_base64(json, key, (const unsigned char *)values, width * sizeof *values);
    } else {
      put_numbers(json, key, values, width);
    }
  }
  if (per_token) json_end(json, ']');
}
