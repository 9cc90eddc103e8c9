#include "tools/cli/generation.h"

#include <math.h>
#include <unistd.h>

#include "tools/common/terminal.h"

// A model can write any character, and a terminal would obey an escape sequence.
static void add_for_terminal(TextBuffer *out, const char *bytes, size_t count) {
  for (size_t start = 0, at = 0; at <= count; at++) {
    if (at < count && bytes[at] != '\n' && bytes[at] != '\t') continue;
    add_visible(out, bytes + start, at - start);
    if (at < count) buffer_add(out, bytes + at, 1);
    start = at + 1;
  }
}

// `early` counts the tokens that came with the first.
static void count_tokens(Generation *generation, size_t *early) {
  const double elapsed = seconds_now() - generation->start;
  size_t count = 0;
  minf_request_tokens(generation->request, &generation->prompt_count, &count);
  if (count - generation->prompt_count == generation->new_count) return;
  generation->new_count = count - generation->prompt_count;
  if (*early) {
    generation->decode_rate =
        (double)(generation->new_count - *early) / (elapsed - generation->first_token_seconds);
  } else {
    *early = generation->new_count;
    generation->first_token_seconds = elapsed;
  }
}

static void end_line(const TextBuffer *text, Streaming streaming, bool terminal, TextBuffer *out) {
  const bool is_open = text->length && text->bytes[text->length - 1] != '\n';
  if (streaming == STREAM_LINES || (is_open && terminal)) {
    buffer_put(out, "\n");
    write_output(out);
  } else if (is_open) {
    report("%s", "");
  }
}

minf_status generate(Generation *generation, Streaming streaming) {
  const bool terminal = isatty(STDOUT_FILENO), streams = streaming != STREAM_NOTHING;
  Progress progress = {.due = generation->start + 0.5};
  TextBuffer out = {0};
  size_t early = 0;
  generation->first_token_seconds = generation->decode_rate = NAN;
  minf_status status = MINF_OK;
  do {
    if (interrupted()) minf_request_cancel(generation->request);
    const char *piece = NULL;
    size_t length = 0;
    status = minf_step(generation->engine);
    if (status == MINF_OK) status = minf_request_read(generation->request, &piece, &length);
    count_tokens(generation, &early);
    buffer_add(&generation->text, piece, length);
    if (streams && length) {
      (terminal ? add_for_terminal : buffer_add)(&out, piece, length);
      write_output(&out);
    }
    // Streamed text may reach the terminal through a pipe, and progress would overwrite it.
    if (!streams || (!terminal && !generation->text.length)) {
      progress_show(&progress, -1, "%zu tokens", generation->new_count);
    }
  } while (status == MINF_OK && !minf_request_finish_reason(generation->request));
  progress_clear(&progress);
  if (streams) end_line(&generation->text, streaming, terminal, &out);
  buffer_free(&out);
  return status;
}

void emit_generation(TextBuffer *json, const Generation *generation) {
  const int32_t *ids = minf_request_tokens(generation->request, NULL, NULL);
  json_put_bytes(json, "text", generation->text.bytes, generation->text.length);
  json_put_ids(json, "tokens", ids + generation->prompt_count, generation->new_count);
  json_put_ids(json, "prompt_tokens", ids, generation->prompt_count);
  json_put_string(json, "finish_reason", minf_request_finish_reason(generation->request));
  json_put_number(json, "first_token_seconds", generation->first_token_seconds);
  json_put_number(json, "decode_tokens_per_s", generation->decode_rate);
  json_put_integer(json, "drafted_tokens", minf_request_get(generation->request, "drafted_tokens"));
  json_put_integer(json, "accepted_tokens", minf_request_get(generation->request, "accepted_tokens"));
}

Phrase drafts_phrase(const Generation *generation) {
  const int64_t drafted = minf_request_get(generation->request, "drafted_tokens");
  if (drafted == 0) return (Phrase){0};
  return phrase("; %s of %s draft%s accepted",
                figure_count(minf_request_get(generation->request, "accepted_tokens")).text,
                figure_count(drafted).text, plural((size_t)drafted));
}
