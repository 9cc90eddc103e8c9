#include "tools/cli/score/detail.h"

#include <math.h>

static void open_token(Text *json, const Detail *detail, size_t position) {
  emit_open(json, NULL, '{');
  emit_token(json, detail->tokenizer, detail->ids[position]);
  emit_integer(json, "start", (int64_t)detail->offsets[2 * position]);
  emit_integer(json, "end", (int64_t)detail->offsets[2 * position + 1]);
}

void emit_window_tokens(Text *json, const Detail *detail, const Scored *scored) {
  for (size_t i = detail->listed; scored->first == detail->first && i < detail->first && i < detail->count;
       i++) {
    open_token(json, detail, i);
    emit_number(json, "logprob", NAN);
    emit_number(json, "rank", NAN);
    emit_close(json, '}');
  }
  if (!scored->request) return;
  const int32_t *ranks = NULL;
  size_t count = 0;
  const float *logprobs = minf_request_logprobs(scored->request, &ranks, &count);
  for (size_t i = 0; i < count; i++) {
    open_token(json, detail, scored->first + i);
    emit_number(json, "logprob", logprobs[i]);
    emit_integer(json, "rank", ranks[i]);
    emit_top_tokens(json, detail->tokenizer, scored->request, i);
    emit_close(json, '}');
  }
}

// The first offset from `at` that is not of a space, or with `spaces` false that is.
static size_t skip(const Text *text, size_t at, bool spaces) {
  while (at < text->length) {
    const size_t length = space_length(text->bytes + at, text->length - at);
    if ((length > 0) != spaces) break;
    at += length ? length : 1;
  }
  return at;
}

void emit_words(Text *json, const Detail *detail) {
  const Text *text = detail->text;
  emit_open(json, "words", '[');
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
    emit_open(json, NULL, '{');
    emit_bytes(json, "text", text->bytes + start, end - start);
    emit_integer(json, "start", (int64_t)start);
    emit_integer(json, "end", (int64_t)end);
    emit_number(json, "logprob", scored ? logprob : NAN);
    emit_integer(json, "token_count", (int64_t)(token - first_token));
    emit_integer(json, "scored_tokens", (int64_t)scored);
    emit_close(json, '}');
  }
  emit_close(json, ']');
}
