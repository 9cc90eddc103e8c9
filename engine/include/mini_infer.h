// mini-infer's C API. docs/api.md is its manual, and lists the fields of the JSON descriptions.
//
// A model holds weights on one device. An engine holds a KV cache and runs requests on a model, many at once.
//
// Errors. A call that can fail returns a status and leaves a message for minf_error_message. On failure its
// outputs are NULL or 0. The library never prints, exits or installs a signal handler.
// Arguments. `options` may be NULL for the defaults, and is not needed after the call. Text is UTF-8 with a
// length in bytes, and may hold NUL. Closing or freeing NULL does nothing.
// Threads. Any number of threads may share a tokenizer, a model, or options that none of them is changing. An
// engine and its requests belong to one thread at a time, except for minf_request_cancel.
#ifndef MINI_INFER_H
#define MINI_INFER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MINF_API __attribute__((visibility("default")))

typedef struct minf_options minf_options;
typedef struct minf_tokenizer minf_tokenizer;
typedef struct minf_model minf_model;
typedef struct minf_engine minf_engine;
typedef struct minf_request minf_request;

// Later versions may add values.
typedef enum {
  MINF_OK = 0,
  MINF_ERROR_USAGE = 1,        // a wrong option or call
  MINF_ERROR_INPUT = 2,        // a prompt or text that the model cannot take
  MINF_ERROR_FILE = 3,         // a file that is missing, unreadable or malformed
  MINF_ERROR_UNSUPPORTED = 4,  // well-formed, but not implemented
  MINF_ERROR_NETWORK = 5,      // the hub is out of reach
  MINF_ERROR_MEMORY = 6,
  MINF_ERROR_DEVICE = 7,
  MINF_ERROR_NUMERIC = 8,  // a weight or logit that is not finite
  MINF_ERROR_CANCELLED = 9,
} minf_status;

// Such as "0.1.0".
MINF_API const char *minf_version(void);

// The cause and remedy of this thread's last failed call.
MINF_API const char *minf_error_message(void);

// Releases what a call returned as "new".
MINF_API void minf_free(void *memory);

// ---- Options. One set may hold options of every scope: each call reads those of its own.

// A field of the option table's row `index`, or NULL past the last row or for an unknown field:
//   "name"     such as "top-k"
//   "scope"    "model", "engine", "text", "chat", "request", "reply" or "embedding"
//   "type"     "flag" ("on" or "off", off by default), "choice", "integer", "number", "string" or "list"
//   "values"   what it accepts, such as "fused, unfused" or "0 to 20"
//   "default"  "" where there is none
//   "help"     one sentence
MINF_API const char *minf_option_field(size_t index, const char *field);

// New options: a copy of `from`, or the defaults if that is NULL.
MINF_API minf_status minf_options_create(minf_options **options, const minf_options *from);
MINF_API void minf_options_free(minf_options *options);

// Checks and sets one option; on a list it adds one item. A NULL value restores the default.
MINF_API minf_status minf_options_set(minf_options *options, const char *name, const char *value);

// Receives what a user should know but is no failure, such as the device that "auto" chose. It is called
// only during a call that was given these options, on that call's thread.
typedef void minf_notice_callback(void *context, const char *message);
MINF_API void minf_options_on_notice(minf_options *options, minf_notice_callback *callback, void *context);

// Follows the opening of a model or tokenizer, on the same terms. `task` is "download" or "load", and `item`
// a file or model. `total` is 0 while unknown. A result other than 0 ends the call with MINF_ERROR_CANCELLED.
typedef int minf_progress_callback(void *context, const char *task, const char *item, uint64_t done,
                                   uint64_t total);
MINF_API void minf_options_on_progress(minf_options *options, minf_progress_callback *callback,
                                       void *context);

// ---- Tokenizers

// Opens a model's tokenizer without fetching or reading its weights. `name` is as for minf_model_open.
MINF_API minf_status minf_tokenizer_open(minf_tokenizer **tokenizer, const char *name,
                                         const minf_options *options);
MINF_API void minf_tokenizer_close(minf_tokenizer *tokenizer);

// Gives new ids [count]. Unless `offsets` is NULL it gets a new array [count, 2]: the first byte of each
// token in `text`, and the byte after its last. Reads the options of scope "text".
MINF_API minf_status minf_tokenize(const minf_tokenizer *tokenizer, const minf_options *options,
                                   const char *text, size_t length, int32_t **ids, size_t **offsets,
                                   size_t *count);

// Groups tokens into words: runs of characters between white space. `offsets` [count, 2] are minf_tokenize's
// for `text`, from any token to the last. A token counts toward the word in which it starts, and white space
// toward the word after it. Gives a new array [word_count, 4]: a word's first byte, the byte after its last,
// its number of tokens, and 1 if it is only the rest of a word that began before these tokens, else 0.
MINF_API minf_status minf_split_words(const char *text, size_t length, const size_t *offsets, size_t count,
                                      size_t **words, size_t *word_count);

// Gives new text, followed by a NUL, with U+FFFD for bytes that form no character. The ids count as a whole
// text, from whose start a SentencePiece-style tokenizer takes the space that it adds in encoding.
MINF_API minf_status minf_detokenize(const minf_tokenizer *tokenizer, const int32_t *ids, size_t count,
                                     char **text, size_t *length);

// A token's bytes, which may be part of a character, or NULL for an id without a token.
MINF_API const char *minf_token_bytes(const minf_tokenizer *tokenizer, int32_t id, size_t *length);

// Renders a conversation with the tokenizer's chat template, up to where the assistant's reply starts.
// Message i is contents[i], of lengths[i] bytes, from roles[i]: "system", "user" or "assistant". Gives new
// ids [count], in which a message's text never forms a special token; and unless `text` is NULL, the rendered
// prompt, new and followed by a NUL. Reads the options of scope "chat", of which "chat-end" can end it
// elsewhere.
MINF_API minf_status minf_chat_prompt(const minf_tokenizer *tokenizer, const minf_options *options,
                                      const char *const *roles, const char *const *contents,
                                      const size_t *lengths, size_t messages, int32_t **ids, size_t *count,
                                      char **text, size_t *length);

// The same, for a conversation with tools. Both read the options of scope "reply" too, as the request must.
// This one takes three more roles:
//   "call"       the assistant calls the tool names[i], with the JSON contents[i]. Its id is call_ids[i]
//   "tool"       the result of the call with that id, and of the tool names[i] if that is not NULL
//   "reasoning"  what the assistant thought before its next message or calls
// Calls join the assistant's message before them, if there is one. Either array or any entry may be NULL.
MINF_API minf_status minf_chat_prompt_with_calls(const minf_tokenizer *tokenizer, const minf_options *options,
                                                 const char *const *roles, const char *const *contents,
                                                 const size_t *lengths, const char *const *call_ids,
                                                 const char *const *names, size_t messages, int32_t **ids,
                                                 size_t *count, char **text, size_t *length);

// Checks and compiles the schemas of "tools" on this thread, once the other options are set. Without this
// call, every minf_submit does so, while its engine waits.
MINF_API minf_status minf_options_compile_tools(minf_options *options, const minf_tokenizer *tokenizer);

// ---- Models

// New JSON that lists the CUDA devices, or says why there is none.
MINF_API minf_status minf_devices_describe(char **json);

// `name` is a folder, a .safetensors file, a hub name, or a preset such as "random:gpt2".
// "random:PATH" gives random weights to the config.json at PATH, or in that folder. The folder or hub name of
// a LoRA adapter stands for its base model with the adapter merged.
MINF_API minf_status minf_model_open(minf_model **model, const char *name, const minf_options *options);

// The weights are released once the model's engines have closed too.
MINF_API void minf_model_close(minf_model *model);

// The model's own, not to be closed. NULL if it has none, as a random model does; it then takes only ids.
MINF_API const minf_tokenizer *minf_model_tokenizer(const minf_model *model);

// One of "layers", "width", "heads", "kv_heads", "head_size", "context", "vocabulary", "parameters",
// "window" (in tokens, or 0), "window_layers" (how many have it), "weight_bytes", "gpu" and "head" (1 or 0),
// "bos_token", "eos_token" (the first, if there are several) and "energy_millijoules" (the GPU's running
// count, from NVML). -1 for another key, or where the model has none.
MINF_API int64_t minf_model_get(const minf_model *model, const char *key);

// What the checkpoint's generation_config.json gives for a request option such as "top-p", in the form that
// minf_options_set takes, or NULL. The library applies none of these itself. For "pooling" and "normalize" it
// is what the checkpoint's sentence-transformers files give, and that is what "auto" does.
MINF_API const char *minf_model_default(const minf_model *model, const char *option);

// Makes a chat's reply also end at the tokenizer's EOS, unless the options already have "ignore-eos".
MINF_API minf_status minf_options_add_chat_eos(minf_options *options, const minf_model *model);

// New JSON: those numbers, the device and formats in use, and the tensors.
MINF_API minf_status minf_model_describe(const minf_model *model, char **json);

// Times reads of the model's device's memory. Not while one of its engines is running.
MINF_API minf_status minf_model_measure_bandwidth(minf_model *model, double *bytes_per_second);

// ---- Engines

MINF_API minf_status minf_engine_open(minf_engine **engine, minf_model *model, const minf_options *options);

// Unfinished requests end as cancelled. Requests stay readable, and must still be freed.
MINF_API void minf_engine_close(minf_engine *engine);

// -1 for a key that is none of these:
//   limits    "context", "sequences", "step_tokens", "cache_tokens"
//   memory    "weight_bytes", "kv_bytes", "kv_bytes_per_token", "scratch_bytes", and "peak_bytes", which is
//             the most that was measured in use, when the engine opened and whenever this key was read;
//             on a GPU it is at least the sum of the weights, KV cache and scratch
//   so far    "steps", "launches", "preemptions", "reused_tokens", "drafted_tokens", "accepted_tokens"
//   now       "requests" (unfinished), "waiting" (those of them without pages), "steps_in_flight", and
//             "free_cache_tokens", which counts pages that are only kept for reuse as free
MINF_API int64_t minf_engine_get(minf_engine *engine, const char *key);

// New JSON: those numbers, the kernel options in effect, and the plan's stages with their kernels.
MINF_API minf_status minf_engine_describe(minf_engine *engine, char **json);

// With "profile": new JSON of the kernel calls since the last such call. docs/profile.md lists its fields.
MINF_API minf_status minf_engine_profile(minf_engine *engine, char **json);

// Queues a request, which advances only within minf_step. An empty prompt starts from the BOS token. With
// "score-from" it scores its prompt; with "max-tokens" 0 as well it does nothing else.
MINF_API minf_status minf_submit(minf_engine *engine, const minf_options *options, const int32_t *prompt,
                                 size_t count, minf_request **request);
MINF_API minf_status minf_submit_text(minf_engine *engine, const minf_options *options, const char *prompt,
                                      size_t length, minf_request **request);

// Queues a request for the embedding of a text's ids. It reads the options of scope "embedding", and
// "job-tokens" and "private". A text that is empty or longer than the context is refused.
MINF_API minf_status minf_submit_embedding(minf_engine *engine, const minf_options *options,
                                           const int32_t *ids, size_t count, minf_request **request);

// Keeps the device busy with the submitted requests, waits for one step and hands out its results. With
// nothing to do it returns at once. A failure here is the device's, and ends every request and the engine's
// use; a failure of one request shows in minf_request_read.
MINF_API minf_status minf_step(minf_engine *engine);

// Continues `prompt`, passing each piece of text to `callback`. A result other than 0 stops it, which is no
// failure.
typedef int minf_text_callback(void *context, const char *text, size_t length);
MINF_API minf_status minf_generate(minf_engine *engine, const minf_options *options, const char *prompt,
                                   size_t length, minf_text_callback *callback, void *context);

// ---- Requests. A position counts from the prompt's first token. Pointers last until the request is freed.

// Gives the text that is new since the last read: whole characters, without a stop string, stop token or
// end-of-text token, and not followed by a NUL. Once the request has failed it returns that failure. `text`
// and `length` may both be NULL, to ask for that alone.
MINF_API minf_status minf_request_read(minf_request *request, const char **text, size_t *length);

// With "split-reasoning": all the reasoning so far, in whole characters and not followed by a NUL.
MINF_API const char *minf_request_reasoning(const minf_request *request, size_t *length);

// With "tools": the name of the tool that the reply's call `index` is for, or NULL if there is no such call
// yet. `arguments` gets its JSON so far, which is not followed by a NUL. Neither calls nor split reasoning
// are in the text.
MINF_API const char *minf_request_call(const minf_request *request, size_t index, const char **arguments,
                                       size_t *length);

// NULL until it finishes; then "stop" (end-of-text, a stop token or a stop string), "tool_calls" (the same,
// after calls), "length", "cancelled" or "error".
MINF_API const char *minf_request_finish_reason(const minf_request *request);

// -1 for a key that is none of these:
//   "reused_tokens"     how many of the prompt's tokens "prefix-reuse" found in the cache
//   "drafted_tokens"    how many guesses of "speculate" were checked
//   "accepted_tokens"   how many of those were right, so that each saved a step
//   "reasoning_tokens"  how many new tokens were reasoning that is split off
//   "calls"             how many tool calls are whole, and so have valid arguments
MINF_API int64_t minf_request_get(const minf_request *request, const char *key);

// The ids [count] so far: the prompt's [prompt_count], then the new ones. Either count may be NULL.
MINF_API const int32_t *minf_request_tokens(const minf_request *request, size_t *prompt_count, size_t *count);

// Log-probabilities in nats [count], and unless `ranks` is NULL ranks [count] (1 is the likeliest), of the
// tokens scored so far. They start at position "score-from" if that is set, otherwise, with "logprobs", at
// the first new token. They are the model's own, before penalty, temperature and cuts.
MINF_API const float *minf_request_logprobs(const minf_request *request, const int32_t **ranks,
                                            size_t *count);

// With "top-logprobs": the likeliest ids for the scored token `index`, best first. Returns their number.
MINF_API size_t minf_request_top(const minf_request *request, size_t index, const int32_t **ids,
                                 const float **logprobs);

// With "distributions": every id's log-probability [vocabulary] for the scored token `index`. Else NULL.
MINF_API const float *minf_request_distribution(const minf_request *request, size_t index);

// From minf_submit_embedding: the vectors [rows, width], once the request has finished without a failure.
// Else NULL. There is one row, or with "pooling" "none" one for each token. Either count may be NULL.
MINF_API const float *minf_request_embedding(const minf_request *request, size_t *rows, size_t *width);

// Ends the request at the next step. Safe from any thread and from a signal handler, except while the
// request is being freed or its engine closed.
MINF_API void minf_request_cancel(minf_request *request);

// Cancels it too, if it is unfinished.
MINF_API void minf_request_free(minf_request *request);

#ifdef __cplusplus
}
#endif

#endif
