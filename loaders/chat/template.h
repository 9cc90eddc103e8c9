// Chat templates: a conversation as the text that transformers' apply_chat_template gives for it.
// Any number of threads may render with one template at once.
#pragma once

#include "loaders/chat/markers.h"
#include "loaders/tokenizer/text.h"
#include "loaders/tokenizer/tokenizer.h"

enum { MAX_TEMPLATE_BYTES = 256 << 10 };

typedef struct ChatTemplate ChatTemplate;

// The template in `file`, or if that is NULL the one that lies with the tokenizer. A model works without the
// latter, so its absence or faults are told only by chat_render. The tokenizer must outlive the template.
ChatTemplate *chat_template_open(const Tokenizer *tokenizer, const char *file, Error *error);
void chat_template_close(ChatTemplate *template);

typedef enum { THINKING_DEFAULT, THINKING_ON, THINKING_OFF } Thinking;

// Whether its model may start a reply with REASONING_OPENS.
bool chat_template_reasons(const ChatTemplate *template);

// How a model that has tools gives its answer.
typedef enum { ANSWER_IN_TEXT, ANSWER_IN_JSON, ANSWER_BY_CALL } AnswerForm;

// How its model is to write calls.
CallStyle chat_call_style(const ChatTemplate *template, AnswerForm answer);

// The messages are those of minf_chat_prompt_with_calls.
typedef struct {
  const char *const *roles, *const *contents;  // [count]
  const size_t *lengths;                       // [count], of the contents
  const char *const *call_ids, *const *names;  // [count], or NULL
  size_t count;
  const char *tools;  // a JSON list of {"type": "function", "function": {...}}, or NULL
  AnswerForm answer;
  Thinking thinking;  // the template's enable_thinking
  bool is_closed;     // no reply follows: the opposite of add_generation_prompt
} Conversation;

// One block, released with free(bytes).
typedef struct {
  char *bytes;         // followed by a NUL
  const char *quoted;  // [length]: not 0 where the byte came from a message's content
  size_t length;
} ChatPrompt;

// Ends where the assistant's reply starts. A conversation that is wrong, or that the template refuses, is an
// ERROR_INPUT.
bool chat_render(const ChatTemplate *template, const Conversation *conversation, ChatPrompt *prompt,
                 Error *error);
