#include "tools/cli/score/detail.h"

#include <math.h>

static void open_token(TextBuffer *json, const Detail *detail, size_t position) {
  json_begin(json, NULL, '{');
  emit_token(json, detail->tokenizer, detail->ids[position]);
  json_put_integer(json, "start", (int64_t)detail->offsets[2 * position]);
  json_put_integer(json, "end", (int64_t)detail->offsets[2 * position + 1]);
}

void emit_window_tokens(TextBuffer *json, const Detail *detail, const Scored *scored) {
  for (size_t i = detail->listed; scored->first == detail->first && i < detail->first && i < detail->count;
       i++) {
    open_token(json, detail, i);
    json_put_number(json, "logprob", NAN);
    json_put_number(json, "rank", NAN);
    json_end(json, '}');
  }
  if (!scored->request) return;
  const int32_t *ranks = NULL;
  size_t count = 0;
  const float *logprobs = minf_request_logprobs(scored->request, &ranks, &count);
  for (size_t i = 0; i < count; i++) {
    open_token(json, detail, scored->first + i);
    json_put_number(json, "logprob", logprobs[i]);
    json_put_integer(json, "rank", ranks[i]);
    emit_top_tokens(json, detail->tokenizer, scored->request, i);
    json_end(json, '}');
  }
}

// The first offset from `at` that is not of a space, or with `spaces` false that is.
static size_t skip(const TextBuffer *text, size_t at, bool spaces) {
  while (at < text->length) {
    const size_t length = space_length(text->bytes + at, text->length - at);
    if ((length > 0) != spaces) break;
    at += length ? length : 1;
  }
  return at;
}

void emit_words(TextBuffer *json, const Detail *detail) {
  const TextBuffer *text = detail->text;
  json_begin(json, "words", '[');
  size_t token = detail->listed;
  size_t end = token < detail->count ? detail->offsets[2 * token] : 0;
  while (end && (text->bytes[end] & 0xC0) == 0x80) end--;
  while (token < detail->count) {
    const size_t start = skip(text, end, true), first_token = token;
    size_t next = start, scored = 0;
    double logprob = 0;
    do {  // again only where one token reaches into the next word
      end = skip(text, next, false);
      next = skip(text, end, true);
      for (; token < detail->count && (detail->offsets[2 * token] < end || next == text->length); token++) {
        scored += token >= detail->first;
        logprob += token >= detail->first ? detail->logprobs[token] : 0;
      }
    } while (next < text->length && token > first_token && detail->offsets[2 * token - 1] > next);
    json_begin(json, NULL, '{');
    json_put_bytes(json, "text", text->bytes + start, end - start);
    json_put_integer(json, "start", (int64_t)start);
    json_put_integer(json, "end", (int64_t)end);
    json_put_number(json, "logprob", scored ? logprob : NAN);
    json_put_integer(json, "token_count", (int64_t)(token - first_token));
    json_put_integer(json, "scored_tokens", (int64_t)scored);
    json_end(json, '}');
  }
  json_end(json, ']');
}
