#include "engine/reply.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/api/reply_options.h"
#include "engine/base/memory.h"
#include "loaders/chat/template.h"

static bool ends_with(const char *text, size_t length, const char *ending) {
  return length >= strlen(ending) && memcmp(text + length - strlen(ending), ending, strlen(ending)) == 0;
}

// A template's marker is the last thing in its prompt but for white space. A continued message may go on
// after one.
static ReasoningStart read_prompt_end(const minf_tokenizer *tokenizer, const int32_t *prompt, size_t count,
                                      bool is_continued) {
  enum { END_TOKENS = 32 };
  char last[16] = {0};  // the latest bytes
  ReasoningStart found = is_continued ? REASONING_NONE : REASONING_MAY_OPEN;
  for (size_t i = is_continued || count < END_TOKENS ? 0 : count - END_TOKENS; i < count; i++) {
    size_t length = 0;
    const char *bytes = minf_token_bytes(tokenizer, prompt[i], &length);
    for (size_t at = 0; at < length; at++) {
      memmove(last, last + 1, sizeof last - 1);
      last[sizeof last - 1] = bytes[at];
      if (!is_continued && !isspace((unsigned char)bytes[at])) found = REASONING_MAY_OPEN;
      if (ends_with(last, sizeof last, REASONING_OPENS)) found = REASONING_IS_OPEN;
      if (ends_with(last, sizeof last, REASONING_CLOSES)) found = REASONING_NONE;
    }
  }
  return found;
}

ReasoningStart reasoning_after(const minf_tokenizer *tokenizer, const minf_options *options,
                               const int32_t *prompt, size_t count) {
  const Option constraint = options_constraint(options);
  const bool stays_in_text = constraint == OPTION_TOOLS && options_format(options) == OPTION_COUNT;
  if (!tokenizer || !(options_split_reasoning(options) || stays_in_text)) return REASONING_NONE;
  // Other models are not offered a way around their format.
  if (constraint != OPTION_COUNT && !chat_template_reasons(tokenizer->chat)) return REASONING_NONE;
  const ReasoningStart start =
      read_prompt_end(tokenizer, prompt, count, option_is(options, OPTION_CHAT_END, "continue"));
  return start == REASONING_MAY_OPEN && option_is(options, OPTION_THINKING, "off") ? REASONING_NONE : start;
}

static ReplyPart body_of(const Reply *reply) { return reply->marker ? PART_BODY : PART_PLAIN; }

bool reply_open(Reply *reply, const minf_tokenizer *tokenizer, const minf_options *options,
                ReasoningStart start, size_t tokens, Error *error) {
  const char *stops = option_text(options, OPTION_STOP);
  const size_t token_bytes = tokenizer->longest_token;
  if (!text_stream_open(&reply->text, tokens, token_bytes, stops, option_list_bytes(stops), error))
    return false;
  reply->text.keeps_stop = option_is(options, OPTION_KEEP_STOP, "on");
  if (options_constraint(options) == OPTION_TOOLS) {
    const CallStyle style = options_call_style(options, tokenizer);
    reply->marker = CALL_SYNTAX[style].marker;
    reply->calls_come_alone = style == CALLS_BARE || options_format(options) != OPTION_COUNT;
    reply->list = allocate(MAX_CALLS, sizeof(Call), error);
    if (!reply->list || !text_stream_open(&reply->calls, tokens, token_bytes, "", 1, error)) return false;
  }
  const ReplyPart parts[] = {[REASONING_NONE] = body_of(reply),
                             [REASONING_MAY_OPEN] = PART_START,
                             [REASONING_IS_OPEN] = PART_REASONING};
  reply->part = parts[start];
  return start == REASONING_NONE || !options_split_reasoning(options) ||
         text_stream_open(&reply->reasoning, tokens, token_bytes, "", 1, error);
}

void reply_close(Reply *reply) {
  text_stream_close(&reply->text);
  text_stream_close(&reply->reasoning);
  text_stream_close(&reply->calls);
  free(reply->list);
}

static bool is_split(const Reply *reply) { return reply->reasoning.text != NULL; }

static void emit(Reply *reply, char byte) {
  if (reply->part == PART_REASONING && is_split(reply)) {
    if (byte != '\n' || reply->reasoning.length) text_stream_add(&reply->reasoning, &byte, 1, false);
  } else if (!reply->has_stopped) {
    reply->has_stopped = text_stream_add(&reply->text, &byte, 1, reply->may_stop);
  }
}

static const char *awaited_marker(const Reply *reply) {
  if (reply->part == PART_START) return REASONING_OPENS;
  return reply->part == PART_REASONING ? REASONING_CLOSES : reply->marker;
}

static void release_held(Reply *reply) {
  for (; reply->line_ends; reply->line_ends--) emit(reply, '\n');
  for (size_t i = 0; i < reply->matched; i++) emit(reply, awaited_marker(reply)[i]);
  reply->matched = 0;
}

// Keeps a call's name and arguments, and drops all else.
static void add_to_call(Reply *reply, char byte) {
  const bool is_quote = byte == '"' && !reply->is_escaped, was_in_arguments = reply->depth > 1;
  const bool was_in_name = reply->in_string && reply->depth == 1 && reply->strings == 2;
  reply->is_escaped = reply->in_string && byte == '\\' && !reply->is_escaped;
  reply->in_string ^= is_quote;
  reply->strings += is_quote && reply->in_string;
  if (!reply->in_string) reply->depth += (byte == '{') - (byte == '}');
  if (reply->depth == 0) reply->strings = 0;
  if (!was_in_name && !was_in_arguments && reply->depth < 2) return;

  const bool ends_name = was_in_name && is_quote;
  text_stream_add(&reply->calls, ends_name ? "" : &byte, 1, false);
  if (reply->whole == MAX_CALLS) return;
  Call *call = &reply->list[reply->whole];
  call->end = reply->calls.length;
  if (ends_name) {
    call->name = reply->whole ? call[-1].end : 0;
    call->arguments = call->end;
    reply->named++;
  }
  if (was_in_arguments && reply->depth == 1) reply->whole++;
}

static void pass_marker(Reply *reply) {
  if (reply->part == PART_BODY) {
    text_stream_end(&reply->text);
    for (const char *byte = reply->marker; *byte; byte++) add_to_call(reply, *byte);
  } else if (!is_split(reply)) {
    release_held(reply);
  }
  reply->line_ends = reply->matched = 0;
  reply->part++;
}

static void add_byte(Reply *reply, char byte);

// The marker that could stand only here does not, so the bytes that were held for it belong to the next part.
static void give_up_marker(Reply *reply) {
  const char *marker = awaited_marker(reply);
  const size_t matched = reply->matched;
  reply->matched = 0;
  reply->part = reply->part == PART_START ? body_of(reply) : PART_PLAIN;
  for (size_t i = 0; i < matched; i++) add_byte(reply, marker[i]);
}

static void seek_marker(Reply *reply, char byte) {
  const char *marker = awaited_marker(reply);
  if (byte == marker[reply->matched]) {
    if (!marker[++reply->matched]) pass_marker(reply);
  } else if (reply->part == PART_START || (reply->part == PART_BODY && reply->calls_come_alone)) {
    give_up_marker(reply);
    add_byte(reply, byte);
  } else if (reply->matched) {
    release_held(reply);
    seek_marker(reply, byte);
  } else if (byte == '\n') {
    reply->line_ends++;
  } else {
    release_held(reply);
    emit(reply, byte);
  }
}

static void add_byte(Reply *reply, char byte) {
  if (reply->part == PART_GAP && (byte != '\n' || reply->gap++ == MAX_GAP)) reply->part = body_of(reply);
  switch (reply->part) {
    case PART_PLAIN: emit(reply, byte); break;
    case PART_GAP:
      if (!is_split(reply)) emit(reply, byte);
      break;
    case PART_CALLS: add_to_call(reply, byte); break;
    default: seek_marker(reply, byte);
  }
}

bool reply_add(Reply *reply, const char *bytes, size_t length, bool may_stop) {
  if (reply->part == PART_PLAIN) return text_stream_add(&reply->text, bytes, length, may_stop);
  reply->may_stop = may_stop;
  const bool was_reasoning = reply->part == PART_REASONING;
  for (size_t i = 0; i < length && !reply->has_stopped; i++) add_byte(reply, bytes[i]);
  reply->reasoning_tokens += is_split(reply) && (was_reasoning || reply->part == PART_REASONING);
  return reply->has_stopped;
}

void reply_end(Reply *reply) {
  release_held(reply);
  text_stream_end(&reply->text);
  text_stream_end(&reply->reasoning);
}
