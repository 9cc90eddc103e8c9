#include "engine/api/open_message.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"

// Follows the last message's text, to find its end. If the space is lost, the template trims messages.
static const char MARK[] = "END_OF_THE_OPEN_MESSAGE ";
enum { MARK_BYTES = sizeof MARK - 1 };

static bool cut_at_mark(ChatPrompt *prompt, Error *error) {
  char *last = NULL, *const end = prompt->bytes + prompt->length;
  for (char *at = prompt->bytes; (at = memmem(at, end - at, MARK, MARK_BYTES - 1)); at++) last = at;
  if (!last)
    return FAIL(error, ERROR_INPUT, "the chat template drops the last message, so it cannot be continued");
  const bool trims = last[MARK_BYTES - 1] != ' ';
  while (trims && last > prompt->bytes && isspace((unsigned char)last[-1])) last--;
  *last = '\0';
  prompt->length = last - prompt->bytes;
  return true;
}

bool chat_render_open(const ChatTemplate *template, const Conversation *conversation, ChatPrompt *prompt,
                      Error *error) {
  *prompt = (ChatPrompt){0};
  const size_t last = conversation->count - 1, length = conversation->lengths[last];
  if (strcmp(conversation->roles[last], "call") == 0)
    return FAIL(error, ERROR_INPUT, "the last message ends with a tool call, so it cannot be continued");
  const char **contents = (const char **)allocate(conversation->count, sizeof *contents, error);
  size_t *lengths = allocate(conversation->count, sizeof *lengths, error);
  char *marked = allocate(length + sizeof MARK, 1, error);
  bool is_rendered = contents && lengths && marked;
  if (is_rendered) {
    memcpy((void *)contents, (const void *)conversation->contents, last * sizeof *contents);
    memcpy(lengths, conversation->lengths, last * sizeof *lengths);
    if (length) memcpy(marked, conversation->contents[last], length);
    memcpy(marked + length, MARK, sizeof MARK);
    contents[last] = marked;
    lengths[last] = length + MARK_BYTES;
    Conversation with_mark = *conversation;
    with_mark.contents = contents;
    with_mark.lengths = lengths;
    is_rendered = chat_render(template, &with_mark, prompt, error) && cut_at_mark(prompt, error);
  }
  free(marked);
  free(lengths);
  free((void *)contents);
  return is_rendered;
}
