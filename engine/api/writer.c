#include "engine/api/writer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/api/status.h"
#include "engine/base/memory.h"
#include "engine/base/utf8.h"

static void put_bytes(Writer *writer, const char *bytes, size_t count) {
  if (writer->error.kind) return;
  if (!grow_array(&writer->text, &writer->capacity, writer->length + count + 1, 1, &writer->error)) return;
  memcpy(writer->text + writer->length, bytes, count);
  writer->length += count;
  writer->text[writer->length] = '\0';
}

void writer_raw(Writer *writer, const char *text) { put_bytes(writer, text, strlen(text)); }

void writer_value(Writer *writer, const char *key, const char *json) {
  if (writer->length && !strchr("{[", writer->text[writer->length - 1])) writer_raw(writer, ", ");
  if (key) {
    writer_raw(writer, "\"");
    writer_raw(writer, key);
    writer_raw(writer, "\": ");
  }
  writer_raw(writer, json);
}

void writer_integer(Writer *writer, const char *key, int64_t value) {
  char digits[24];
  snprintf(digits, sizeof digits, "%" PRId64, value);
  writer_value(writer, key, digits);
}

void writer_bool(Writer *writer, const char *key, bool value) {
  writer_value(writer, key, value ? "true" : "false");
}

void writer_string(Writer *writer, const char *key, const char *text) {
  writer_value(writer, key, "\"");
  for (const char *end = text + strlen(text), *valid_end = text; text < end; text++) {
    if (text >= valid_end) valid_end = text + utf8_valid_length(text, end - text);
    const unsigned code = text == valid_end ? 0xFFFD : (unsigned char)*text;
    if (code < ' ' || code == '"' || code == '\\' || code == 0xFFFD) {
      char escape[8];
      snprintf(escape, sizeof escape, "\\u%04x", code);
      writer_raw(writer, escape);
    } else {
      put_bytes(writer, text, 1);
    }
  }
  writer_raw(writer, "\"");
}

minf_status writer_finish(Writer *writer, char **json) {
  writer_raw(writer, "}");
  if (writer->error.kind) {
    free(writer->text);
    return status_from(&writer->error);
  }
  *json = writer->text;
  return MINF_OK;
}
