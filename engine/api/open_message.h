// A conversation whose last message the model is to continue, as with transformers' continue_final_message.
#pragma once

#include "loaders/chat/template.h"

// Like chat_render, but the prompt ends with the last message's text. The conversation is closed and not
// empty.
bool chat_render_open(const ChatTemplate *template, const Conversation *conversation, ChatPrompt *prompt,
                      Error *error);
