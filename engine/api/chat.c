// minf_chat_prompt: a conversation's text and ids.
#include <stdlib.h>

#include "engine/api/status.h"
#include "engine/api/tokenizer.h"
#include "loaders/chat/template.h"

static bool is_complete(const Conversation *conversation) {
  if (conversation->count && (!conversation->roles || !conversation->contents || !conversation->lengths))
    return false;
  for (size_t i = 0; i < conversation->count; i++) {
    if (!conversation->roles[i] || (!conversation->contents[i] && conversation->lengths[i])) return false;
  }
  return true;
}

minf_status minf_chat_prompt(const minf_tokenizer *tokenizer, const minf_options *options,
                             const char *const *roles, const char *const *contents, const size_t *lengths,
                             size_t messages, int32_t **ids, size_t *count, char **text, size_t *length) {
  if (ids) *ids = NULL;
  if (count) *count = 0;
  if (text) *text = NULL;
  if (length) *length = 0;
  const Thinking thinking = option_is(options, OPTION_THINKING, "on")    ? THINKING_ON
                            : option_is(options, OPTION_THINKING, "off") ? THINKING_OFF
                                                                         : THINKING_DEFAULT;
  const Conversation conversation = {roles, contents, lengths, messages, thinking};
  if (!ids || !count || !is_complete(&conversation)) return status_null_argument(__func__);
  if (!tokenizer) return status_no_tokenizer();

  Error error;
  ChatPrompt prompt;
  Encoding encoding = {0};
  // The template writes any BOS itself.
  if (!chat_render(tokenizer->chat, &conversation, &prompt, &error) ||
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
