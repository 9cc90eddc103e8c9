// OpenAI's formats: what a body asks of a job, and how the job's answer reads.
#pragma once

#include "tools/server/openai/body.h"
#include "tools/server/service.h"

JobReader read_completion, read_chat, read_tokenize, read_detokenize;

// The fields that both kinds of completion share, as options of the library. Also refuses what the server
// does not implement, and a model that it does not serve.
bool read_parameters(Job *job, const Members *fields, const Service *service);
// `param` is the field with the number of likeliest tokens.
bool ask_for_logprobs(Job *job, const Members *fields, const char *param);

// These write a completion or chat completion, whole or as server-sent events, into the job's output.
bool answer_begin(Job *job, const Service *service);
// What is new in a choice that is streamed or finished. `text` is its new text.
void answer_choice(Job *job, Choice *choice, const char *text, size_t length, const Service *service);
void answer_end(Job *job);

// The "logprobs" of a choice's tokens from choice->written on, in the form of either route.
void emit_completion_logprobs(TextBuffer *json, Choice *choice, bool echoes, const minf_tokenizer *tokenizer);
void emit_chat_logprobs(TextBuffer *json, const Choice *choice, const minf_tokenizer *tokenizer);
