// OpenAI's formats: what a body asks of a job, and how the job's answer reads.
#pragma once

#include "tools/server/openai/body.h"
#include "tools/server/service.h"

JobReader read_completion, read_chat, read_response, read_embeddings, read_tokenize, read_detokenize;

// These refuse the fields that would change the answer and are not implemented.
bool check_completion_fields(const Members *fields, Problem *problem);
bool check_chat_only_fields(const Members *fields, Problem *problem);
bool check_response_fields(const Members *fields, Problem *problem);
bool check_embedding_fields(const Members *fields, Problem *problem);
bool check_tokenize_fields(const Members *fields, Problem *problem);
// False. `remedy` continues the sentence "NAME is not supported".
bool refuse_field(const char *name, const char *remedy, Problem *problem);

// Refuses a model that the server does not serve.
bool check_model(JsonSpan value, const Service *service, Problem *problem);
// That, and the fields that both kinds of completion share.
bool read_parameters(Job *job, const Members *fields, const Service *service);
// Those of them that say how tokens are chosen, as options of the library.
bool read_sampling(Job *job, const Members *fields, const Service *service);
// Those that say what the reply must look like.
bool read_format(Job *job, const Members *fields);
// The same for a response's text.format, after read_format.
bool read_text_format(Job *job, JsonSpan value);
// A chat's switches for thinking.
bool read_thinking(Job *job, const Members *fields);
// Compiles the tools too, so it comes after the format.
bool read_tools(Job *job, const Members *fields, const Service *service);
// Sets a list option to the field's token ids.
bool read_token_list(Job *job, const Members *fields, const char *param, const char *option,
                     const Service *service);
// `param` is the field with the number of likeliest tokens.
bool ask_for_logprobs(Job *job, const Members *fields, const char *param);

// Gives the job `count` empty prompts, and places in the queue for their choices.
bool make_prompts(Job *job, Service *service, size_t count);
// Fills them from the field `param`: a string, a list of ids, or a list of either.
bool read_prompts(Job *job, const Members *fields, const char *param, Service *service);
// A flag that, if false, keeps the tokenizer from adding its own tokens.
bool read_special_tokens(Job *job, const Members *fields, const char *param);
// As truncate_prompt_tokens asks. Returns whether it took any tokens off.
bool truncate_prompt(const Job *job, Prompt *prompt, const Service *service);
// Whether the prompt and the new tokens that were asked for fit the context.
bool check_length(Job *job, const Prompt *prompt, const char *param, const Service *service);

// Refuses a job whose answer would be too large, before any of it is computed.
bool check_answer_size(Job *job, const Service *service);

// These write a completion or chat completion, whole or as server-sent events, into the job's output.
bool answer_begin(Job *job, const Service *service);
// What is new in a choice that is streamed or finished. `text` is its new text.
void answer_choice(Job *job, Choice *choice, const char *text, size_t length, const Service *service);
void answer_end(Job *job);
// Two fields for the details of its usage.
void emit_drafts(TextBuffer *json, const Job *job);

// The same for embeddings, which are never streamed.
void answer_embedding(Job *job, Choice *choice);
void answer_embeddings_end(Job *job, const Service *service);

// answer_choice for the Responses API. It writes the answer's end too.
void answer_response(Job *job, Choice *choice, const char *text, size_t length);

// What is new in a choice's reasoning, or in the arguments of one of its calls. Without a length, nothing is.
typedef struct {
  const char *text;
  size_t length;
  int call;
  const char *name;  // of the tool, where the call starts with this
} News;
News take_reasoning(Choice *choice);
News take_arguments(Choice *choice);
void emit_call_id(TextBuffer *json, const char *key, const Job *job, const Choice *choice, int call);
// An item of a chat's tool_calls.
void emit_call(TextBuffer *json, const Job *job, const Choice *choice, News news);

// The "logprobs" of a choice's tokens from choice->written on, in the form of either route.
void emit_completion_logprobs(TextBuffer *json, const Job *job, Choice *choice,
                              const minf_tokenizer *tokenizer);
void emit_chat_logprobs(TextBuffer *json, const Job *job, const Choice *choice,
                        const minf_tokenizer *tokenizer);
