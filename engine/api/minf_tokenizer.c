#include "engine/api/minf_tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "engine/api/open_message.h"
#include "engine/api/reply_options.h"
#include "engine/api/source.h"
#include "engine/api/status.h"
#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/base/utf8.h"
#include "models/load/model_config.h"

_Static_assert(sizeof(TokenSpan) == 2 * sizeof(size_t), "spans are handed out as pairs of offsets");

static char *locate_tokenizer(const char *name, const minf_options *options, Error *error) {
  const char *other = option_text(options, OPTION_TOKENIZER);
  if (model_is_preset(*other ? other : name)) {
    error_set(error, ERROR_USAGE, "a random model has no tokenizer; " REMEDY_NO_TOKENIZER);
    return NULL;
  }
  char *path =
      *other ? source_locate(other, NULL, HUB_TOKENIZER, options, error) : format_text(error, "%s", name);
  if (!path || !path_has_suffix(path, ".safetensors") || !path_exists(path) || path_is_folder(path))
    return path;
  char *folder = path_parent(path, error);
  free(path);
  return folder;
}

minf_tokenizer *tokenize_open(const char *name, const minf_options *options, Error *error) {
  char *path = locate_tokenizer(name, options, error);
  Tokenizer *inner = path ? tokenizer_open(path, options_notices(options), error) : NULL;
  free(path);
  const char *template_file = option_text(options, OPTION_CHAT_TEMPLATE);
  ChatTemplate *chat = inner ? chat_template_open(inner, *template_file ? template_file : NULL, error) : NULL;
  minf_tokenizer *tokenizer = chat ? allocate(1, sizeof *tokenizer, error) : NULL;
  if (!tokenizer) {
    chat_template_close(chat);
    tokenizer_close(inner);
    return NULL;
  }
  *tokenizer = (minf_tokenizer){.inner = inner, .chat = chat, .bos = tokenizer_bos(inner)};
  for (int32_t id = 0; id < tokenizer_id_count(inner); id++) {
    size_t length = 0;
    if (tokenizer_token(inner, id, &length) && length > tokenizer->longest_token) {
      tokenizer->longest_token = length;
    }
  }
  return tokenizer;
}

minf_status minf_tokenizer_open(minf_tokenizer **tokenizer, const char *name, const minf_options *options) {
  if (tokenizer) *tokenizer = NULL;
  if (!tokenizer || !name) return status_null_argument(__func__);
  Error error;
  ModelSource source = {0};
  if (*option_text(options, OPTION_TOKENIZER) || source_open(&source, name, HUB_TOKENIZER, options, &error)) {
    const char *own = source_adapter_tokenizer(&source);
    *tokenizer = tokenize_open(own ? own : source_weights(&source), options, &error);
  }
  source_close(&source);
  return *tokenizer ? MINF_OK : status_from(&error);
}

void minf_tokenizer_close(minf_tokenizer *tokenizer) {
  if (!tokenizer) return;
  chat_template_close(tokenizer->chat);
  tokenizer_close(tokenizer->inner);
  free(tokenizer);
}

static bool prepend_bos(Encoding *encoding, int32_t bos, bool spans, Error *error) {
  const size_t count = encoding->count;
  if (bos < 0) return FAIL(error, ERROR_USAGE, "add-bos is on, but this tokenizer names no BOS token");
  if (!grow_array(&encoding->ids, &encoding->ids_capacity, count + 1, sizeof(int32_t), error)) return false;
  memmove(encoding->ids + 1, encoding->ids, count * sizeof(int32_t));
  encoding->ids[0] = bos;
  encoding->count++;
  if (!spans) return true;
  if (!grow_array(&encoding->spans, &encoding->spans_capacity, count + 1, sizeof(TokenSpan), error))
    return false;
  memmove(encoding->spans + 1, encoding->spans, count * sizeof(TokenSpan));
  encoding->spans[0] = (TokenSpan){0, 0};
  return true;
}

static void notice_dropped_bytes(const Encoding *encoding, const minf_options *options) {
  if (!encoding->dropped_bytes) return;
  notice(options_notices(options), "%zu bytes of the text were dropped: the vocabulary has no token for them",
         encoding->dropped_bytes);
}

bool tokenize_text(Encoding *encoding, const minf_tokenizer *tokenizer, const minf_options *options,
                   const char *text, size_t length, bool spans, Error *error) {
  const unsigned flags =
      (option_is(options, OPTION_ADD_BOS, "auto") ? ENCODE_ADD_SPECIAL : 0) | (spans ? ENCODE_SPANS : 0);
  if (!tokenizer_encode(tokenizer->inner, length ? text : "", length, flags, encoding, error)) return false;
  notice_dropped_bytes(encoding, options);
  return !option_is(options, OPTION_ADD_BOS, "on") || prepend_bos(encoding, tokenizer->bos, spans, error);
}

minf_status status_no_tokenizer(void) {
  Error error;
  error_set(&error, ERROR_USAGE, "the model has no tokenizer; " REMEDY_NO_TOKENIZER);
  return status_from(&error);
}

minf_status minf_tokenize(const minf_tokenizer *tokenizer, const minf_options *options, const char *text,
                          size_t length, int32_t **ids, size_t **offsets, size_t *count) {
  if (ids) *ids = NULL;
  if (offsets) *offsets = NULL;
  if (count) *count = 0;
  if (!ids || !count || (!text && length)) return status_null_argument(__func__);
  if (!tokenizer) return status_no_tokenizer();
  Error error;
  Encoding encoding = {0};
  if (!tokenize_text(&encoding, tokenizer, options, text, length, offsets != NULL, &error)) {
    encoding_free(&encoding);
    return status_from(&error);
  }
  *ids = encoding.ids;
  *count = encoding.count;
  if (offsets) {
    *offsets = (size_t *)encoding.spans;
  } else {
    free(encoding.spans);
  }
  return MINF_OK;
}

static char *join_tokens(const Tokenizer *tokenizer, const int32_t *ids, size_t count, size_t *length,
                         Error *error) {
  size_t total = 0, bytes = 0;
  for (size_t i = 0; i < count; i++) {
    if (!tokenizer_token(tokenizer, ids[i], &bytes)) {
      error_set(error, ERROR_INPUT, "id %d, at position %zu, has no token in this tokenizer", ids[i], i);
      return NULL;
    }
    total += bytes;
  }
  char *joined = allocate(total, 1, error);
  for (size_t i = 0; joined && i < count; i++) {
    const char *token = tokenizer_token(tokenizer, ids[i], &bytes);
    memcpy(joined + *length, token, bytes);
    *length += bytes;
  }
  return joined;
}

minf_status minf_detokenize(const minf_tokenizer *tokenizer, const int32_t *ids, size_t count, char **text,
                            size_t *length) {
  if (text) *text = NULL;
  if (length) *length = 0;
  if (!text || !length || (!ids && count)) return status_null_argument(__func__);
  if (!tokenizer) return status_no_tokenizer();
  Error error;
  size_t bytes = 0;
  char *joined = join_tokens(tokenizer->inner, ids, count, &bytes, &error);
  if (joined) *text = allocate(bytes + 1, UTF8_REPAIR_GROWTH, &error);
  if (*text) {
    const size_t stripped = bytes && *joined == ' ' && tokenizer_strips_space(tokenizer->inner);
    *length = utf8_repair(*text, joined + stripped, bytes - stripped);
  }
  free(joined);
  return *text ? MINF_OK : status_from(&error);
}

const char *minf_token_bytes(const minf_tokenizer *tokenizer, int32_t id, size_t *length) {
  size_t bytes = 0;
  const char *token = tokenizer ? tokenizer_token(tokenizer->inner, id, &bytes) : NULL;
  if (length) *length = token ? bytes : 0;
  return token;
}

static bool is_complete(const Conversation *conversation) {
  if (conversation->count && (!conversation->roles || !conversation->contents || !conversation->lengths))
    return false;
  for (size_t i = 0; i < conversation->count; i++) {
    if (!conversation->roles[i] || (!conversation->contents[i] && conversation->lengths[i])) return false;
  }
  return true;
}

// Reasoning that is not split off would break a format.
static Thinking thinking_of(const minf_options *options) {
  if (option_is(options, OPTION_THINKING, "on")) return THINKING_ON;
  const bool has_no_place = options_format(options) != OPTION_COUNT && !options_split_reasoning(options);
  return has_no_place || option_is(options, OPTION_THINKING, "off") ? THINKING_OFF : THINKING_DEFAULT;
}

minf_status minf_chat_prompt(const minf_tokenizer *tokenizer, const minf_options *options,
                             const char *const *roles, const char *const *contents, const size_t *lengths,
                             size_t messages, int32_t **ids, size_t *count, char **text, size_t *length) {
  return minf_chat_prompt_with_calls(tokenizer, options, roles, contents, lengths, NULL, NULL, messages, ids,
                                     count, text, length);
}

minf_status minf_chat_prompt_with_calls(const minf_tokenizer *tokenizer, const minf_options *options,
                                        const char *const *roles, const char *const *contents,
                                        const size_t *lengths, const char *const *call_ids,
                                        const char *const *names, size_t messages, int32_t **ids,
                                        size_t *count, char **text, size_t *length) {
  if (ids) *ids = NULL;
  if (count) *count = 0;
  if (text) *text = NULL;
  if (length) *length = 0;
  const Conversation conversation = {.roles = roles,
                                     .contents = contents,
                                     .lengths = lengths,
                                     .call_ids = call_ids,
                                     .names = names,
                                     .count = messages,
                                     .tools = options_tools(options),
                                     .answer = options_answer_form(options),
                                     .thinking = thinking_of(options),
                                     .is_closed = !option_is(options, OPTION_CHAT_END, "reply")};
  if (!ids || !count || !is_complete(&conversation)) return status_null_argument("minf_chat_prompt");
  if (!tokenizer) return status_no_tokenizer();

  Error error;
  ChatPrompt prompt;
  Encoding encoding = {0};
  // The template writes any BOS itself.
  const bool continues = option_is(options, OPTION_CHAT_END, "continue") && messages > 0;
  if (!(continues ? chat_render_open : chat_render)(tokenizer->chat, &conversation, &prompt, &error) ||
      !tokenizer_encode_quoted(tokenizer->inner, prompt.bytes, prompt.quoted, prompt.length, 0, &encoding,
                               &error)) {
    encoding_free(&encoding);
    free(prompt.bytes);
    return status_from(&error);
  }
  notice_dropped_bytes(&encoding, options);
  *ids = encoding.ids;
  *count = encoding.count;
  if (length) *length = prompt.length;
  if (text) {
    *text = prompt.bytes;
  } else {
    free(prompt.bytes);
  }
  return MINF_OK;
}
