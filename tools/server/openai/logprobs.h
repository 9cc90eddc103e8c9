// Writes the "logprobs" of a choice's tokens from choice->written on, in the form of either route.
#pragma once

#include "tools/server/service.h"

void emit_completion_logprobs(TextBuffer *json, Choice *choice, bool echoes, const minf_tokenizer *tokenizer);
void emit_chat_logprobs(TextBuffer *json, const Choice *choice, const minf_tokenizer *tokenizer);
