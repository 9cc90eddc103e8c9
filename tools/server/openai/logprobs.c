// Log-probabilities as JSON, with the names and offsets of their tokens.
#include <string.h>

#include "tools/server/openai/openai.h"

typedef struct {
  const minf_request *request;
  const minf_tokenizer *tokenizer;
  bool names_by_id;
  const int32_t *ids;
  const float *logprobs;  // of the positions from `first_scored` on
  size_t prompt_count, first_scored;
  size_t first, end;  // the positions to write
  TextBuffer name;    // scratch
} ScoredTokens;

static ScoredTokens tokens_of(const Job *job, const Choice *choice, const minf_tokenizer *tokenizer) {
  const bool echoes = job->echoes;
  ScoredTokens tokens = {.request = choice->request,
                         .tokenizer = tokenizer,
                         .names_by_id = job->names_by_id,
                         .first = choice->written};
  tokens.ids = minf_request_tokens(choice->request, &tokens.prompt_count, &tokens.end);
  tokens.logprobs = minf_request_logprobs(choice->request, NULL, NULL);
  tokens.first_scored = echoes ? 1 : tokens.prompt_count;
  if (!echoes && tokens.first < tokens.prompt_count) tokens.first = tokens.prompt_count;
  return tokens;
}

// Names are keys, so different tokens get different ones: parts of characters are spelled out, as OpenAI
// does.
static void emit_name(TextBuffer *json, const char *key, const ScoredTokens *tokens, int32_t id) {
  size_t length = 0;
  const char *bytes = tokens->names_by_id ? NULL : minf_token_bytes(tokens->tokenizer, id, &length);
  if (bytes && utf8_valid_length(bytes, length) == length) {
    json_put_bytes(json, key, bytes, length);
    return;
  }
  json_put_raw(json, key, "\"", 1);
  if (!bytes) buffer_format(json, "token_id:%d", id);
  for (size_t i = 0; bytes && i < length; i++)
    buffer_format(json, "%s\\\\x%02x", i ? "" : "bytes:", (unsigned char)bytes[i]);
  buffer_put(json, "\"");
}

// SentencePiece has two tokens for most ASCII characters: the character's, and its byte's.
static bool have_same_bytes(const ScoredTokens *tokens, int32_t id, int32_t other) {
  size_t length = 0, other_length = 0;
  const char *bytes = minf_token_bytes(tokens->tokenizer, id, &length);
  const char *other_bytes = minf_token_bytes(tokens->tokenizer, other, &other_length);
  return bytes && other_bytes && length == other_length && memcmp(bytes, other_bytes, length) == 0;
}

static void emit_pair(TextBuffer *json, ScoredTokens *tokens, int32_t id, bool is_name_taken, float logprob) {
  buffer_cut(&tokens->name, 0);
  emit_name(&tokens->name, NULL, is_name_taken ? &(ScoredTokens){.names_by_id = true} : tokens, id);
  json->failed |= tokens->name.failed;
  if (json->failed) return;
  buffer_cut(&tokens->name, tokens->name.length - 1);  // a key goes without its quotes
  json_put_number(json, tokens->name.bytes + 1, logprob);
}

// The token itself is always among them. Clients compare its number with token_logprobs', so it is that one.
static void emit_top_pairs(TextBuffer *json, ScoredTokens *tokens, size_t position) {
  const size_t index = position - tokens->first_scored;
  const int32_t own = tokens->ids[position], *ids = NULL;
  const float *logprobs = NULL;
  const size_t count = minf_request_top(tokens->request, index, &ids, &logprobs);
  bool has_own = false;
  json_begin(json, NULL, '{');
  for (size_t i = 0; i < count; i++) {
    has_own |= ids[i] == own;
    bool is_name_taken = have_same_bytes(tokens, ids[i], own);
    for (size_t j = 0; j < i; j++) is_name_taken |= have_same_bytes(tokens, ids[i], ids[j]);
    emit_pair(json, tokens, ids[i], is_name_taken && ids[i] != own,
              ids[i] == own ? tokens->logprobs[index] : logprobs[i]);
  }
  if (!has_own) emit_pair(json, tokens, own, false, tokens->logprobs[index]);
  json_end(json, '}');
}

// Returns whether the byte goes on with a character. As in the text, a byte that fits none counts as one.
static bool count_byte(CharacterCount *count, char byte) {
  const size_t length = count->held + 1;
  count->unfinished[count->held] = byte;
  count->held = utf8_incomplete_tail(count->unfinished, length);
  const bool goes_on =
      length > 1 && (count->held == length || utf8_valid_length(count->unfinished, length) == length);
  if (!goes_on) count->unfinished[0] = byte;
  count->characters += !goes_on;
  return goes_on;
}

// The text of a prompt of ids may lack its first token's leading space.
static const char *first_bytes(const ScoredTokens *tokens, size_t *length) {
  const char *bytes = minf_token_bytes(tokens->tokenizer, tokens->ids[0], length);
  char *text = NULL;
  size_t decoded = 0;
  const bool is_stripped =
      minf_detokenize(tokens->tokenizer, tokens->ids, 1, &text, &decoded) == MINF_OK && decoded < *length;
  minf_free(text);
  *length -= is_stripped;
  return is_stripped ? bytes + 1 : bytes;
}

// A token's share of the text. A prompt's own text may differ from its tokens: it has no BOS, for one.
static const char *bytes_at(const ScoredTokens *tokens, const Prompt *prompt, size_t position,
                            size_t *length) {
  if (position >= tokens->prompt_count || (prompt->count && !prompt->spans))
    return position ? minf_token_bytes(tokens->tokenizer, tokens->ids[position], length)
                    : first_bytes(tokens, length);
  const size_t start = position ? prompt->spans[2 * position] : 0;
  const size_t end = position + 1 < prompt->count ? prompt->spans[2 * position + 2] : prompt->text.length;
  *length = end > start ? end - start : 0;
  return prompt->text.bytes + start;
}

// In characters, from the start of the prompt. A token that starts within a character has that one's offset.
static void emit_offsets(TextBuffer *json, const ScoredTokens *tokens, Choice *choice) {
  json_begin(json, "text_offset", '[');
  for (size_t position = choice->written; position < tokens->end; position++) {
    size_t length = 0;
    const char *bytes = bytes_at(tokens, choice->prompt, position, &length);
    const size_t before = choice->cursor.characters;
    const bool within = length && count_byte(&choice->cursor, bytes[0]);
    for (size_t i = 1; i < length; i++) count_byte(&choice->cursor, bytes[i]);
    if (position >= tokens->first) json_put_integer(json, NULL, (int64_t)before - within);
  }
  json_end(json, ']');
}

void emit_completion_logprobs(TextBuffer *json, const Job *job, Choice *choice,
                              const minf_tokenizer *tokenizer) {
  ScoredTokens tokens = tokens_of(job, choice, tokenizer);
  const bool from_start = tokens.first < tokens.first_scored;  // nothing predicts a text's first token
  json_begin(json, "logprobs", '{');
  json_begin(json, "tokens", '[');
  for (size_t i = tokens.first; i < tokens.end; i++) emit_name(json, NULL, &tokens, tokens.ids[i]);
  buffer_put(json, from_start ? "], \"token_logprobs\": [null" : "], \"token_logprobs\": [");
  for (size_t i = tokens.first + from_start; i < tokens.end; i++)
    json_put_number(json, NULL, tokens.logprobs[i - tokens.first_scored]);
  buffer_put(json, from_start ? "], \"top_logprobs\": [null" : "], \"top_logprobs\": [");
  for (size_t i = tokens.first + from_start; i < tokens.end; i++) emit_top_pairs(json, &tokens, i);
  json_end(json, ']');
  emit_offsets(json, &tokens, choice);
  json_end(json, '}');
  buffer_free(&tokens.name);
}

static void open_chat_token(TextBuffer *json, const ScoredTokens *tokens, int32_t id, float logprob) {
  size_t length = 0;
  const char *bytes = minf_token_bytes(tokens->tokenizer, id, &length);
  json_begin(json, NULL, '{');
  emit_name(json, "token", tokens, id);
  json_put_number(json, "logprob", logprob);
  json_begin(json, "bytes", '[');
  for (size_t i = 0; i < length; i++) json_put_integer(json, NULL, (unsigned char)bytes[i]);
  json_end(json, ']');
}

void emit_chat_logprobs(TextBuffer *json, const Job *job, const Choice *choice,
                        const minf_tokenizer *tokenizer) {
  const ScoredTokens tokens = tokens_of(job, choice, tokenizer);
  json_begin(json, "logprobs", '{');
  json_begin(json, "content", '[');
  for (size_t position = tokens.first; position < tokens.end; position++) {
    const size_t index = position - tokens.first_scored;
    const int32_t *ids = NULL;
    const float *logprobs = NULL;
    const size_t count = minf_request_top(tokens.request, index, &ids, &logprobs);
    open_chat_token(json, &tokens, tokens.ids[position], tokens.logprobs[index]);
    json_begin(json, "top_logprobs", '[');
    for (size_t i = 0; i < count; i++) {
      open_chat_token(json, &tokens, ids[i], logprobs[i]);
      json_end(json, '}');
    }
    buffer_put(json, "]}");
  }
  buffer_put(json, "], \"refusal\": null}");
}
