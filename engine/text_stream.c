#include "engine/text_stream.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/utf8.h"

bool text_stream_open(TextStream *stream, size_t tokens, size_t token_bytes, const char *stops,
                      size_t stops_bytes, Error *error) {
  *stream = (TextStream){0};
  stream->text = allocate_aligned(size_product(tokens, token_bytes), UTF8_REPAIR_GROWTH, error);
  if (stream->text) stream->pending = allocate(token_bytes + UTF8_MAX_BYTES, 1, error);
  if (stream->pending) stream->stops = allocate(stops_bytes, 1, error);
  if (!stream->stops) return false;
  memcpy(stream->stops, stops, stops_bytes);
  return true;
}

void text_stream_close(TextStream *stream) {
  free(stream->text);
  free(stream->pending);
  free(stream->stops);
}

// Cuts the text at the first stop string, or else moves `ready` to the first place where one may be starting.
static bool find_stop(TextStream *stream) {
  size_t ready = stream->length;
  for (size_t start = stream->ready; *stream->stops && start < stream->length; start++) {
    const size_t left = stream->length - start;
    const char *stop = stream->stops;
    for (size_t bytes = strlen(stop); bytes; stop += bytes + 1, bytes = strlen(stop)) {
      if (memcmp(stream->text + start, stop, bytes < left ? bytes : left) != 0) continue;
      if (start + bytes <= stream->unstoppable) continue;
      if (bytes <= left) {
        stream->length = stream->ready = stream->keeps_stop ? start + bytes : start;
        stream->pending_length = 0;
        return true;
      }
      if (start < ready) ready = start;
    }
  }
  stream->ready = ready;
  return false;
}

bool text_stream_add(TextStream *stream, const char *bytes, size_t length, bool may_stop) {
  memcpy(stream->pending + stream->pending_length, bytes, length);
  const size_t total = stream->pending_length + length, tail = utf8_incomplete_tail(stream->pending, total);
  stream->length += utf8_repair(stream->text + stream->length, stream->pending, total - tail);
  memmove(stream->pending, stream->pending + total - tail, tail);
  stream->pending_length = tail;
  if (!may_stop) stream->unstoppable = stream->length;
  return find_stop(stream);
}

void text_stream_end(TextStream *stream) {
  if (stream->pending_length) {
    stream->length += utf8_repair(stream->text + stream->length, stream->pending, stream->pending_length);
    stream->pending_length = 0;
    find_stop(stream);
  }
  stream->ready = stream->length;
}
