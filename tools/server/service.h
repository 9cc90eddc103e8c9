// What the server's threads share, and the jobs that pass between them.
//
//   event loop --job--> reader --job--> stepper --parcels--> event loop
//
// The event loop (http/) owns the sockets. A reader (worker/) parses and tokenizes. The stepper (worker/)
// owns the engine and writes the answers. What bodies and answers look like is in openai/. A job belongs to
// one thread at a time, and always returns to the loop with its last parcel.
//
// Only serve.c can end the program. Any other failure is the problem of one request.
#pragma once

#include <stdatomic.h>

#include "engine/base/utf8.h"
#include "tools/server/metrics.h"
#include "tools/server/problem.h"
#include "tools/server/queue.h"

// The options whose defaults the command line may set.
enum { SAMPLING_FLAG_COUNT = 7 };
extern const char *const SAMPLING_FLAGS[SAMPLING_FLAG_COUNT];

typedef struct {
  // Constant once the threads run.
  const minf_model *model;
  const minf_tokenizer *tokenizer;
  minf_engine *engine;                       // the stepper's alone
  const minf_options *options;               // the command line's
  bool sampling_flags[SAMPLING_FLAG_COUNT];  // which of them it has
  bool has_token_limit;                      // for a request that gives none, in place of its route's
  int token_limit;
  const char *name;  // the model's, in answers
  bool checks_name;  // whether a request for another model is refused
  int context, vocabulary;
  int64_t capacity;   // of `places`
  int64_t share;      // the most choices that one job has in the engine
  size_t max_output;  // bytes held for one request
  int64_t started;    // in Unix time
  int wake;           // an eventfd, written when parcels wait
  __attribute__((format(printf, 1, 2))) void (*log)(const char *format, ...);  // one line

  Queue short_bodies, long_bodies;  // a reader each, so that a short request never waits behind a long one
  Queue ready;                      // jobs for the stepper
  Queue parcels;

  _Atomic int64_t places;  // one for each choice of each job, up to its share, or for a job that has none
  atomic_bool gives_up;    // the time to drain is over
  atomic_bool broken;      // the device has failed
  Metrics metrics;
} Service;

typedef struct {
  int32_t *ids;
  size_t count;
  bool came_as_ids;  // if not, the library made them
  TextBuffer text;   // if it came as text, or is echoed
  size_t *spans;  // [count, 2] as minf_tokenize gives them, if it came as text and log-probabilities are due
} Prompt;

// Counts characters in bytes that may split them.
typedef struct {
  size_t characters;
  char unfinished[UTF8_MAX_BYTES];  // [held]: the start of the last character
  size_t held;
} CharacterCount;

// One continuation of one prompt.
typedef struct {
  minf_request *request;  // NULL while it is held back, and once it is written to its end
  const Prompt *prompt;
  bool begun;
  size_t written;  // tokens, the prompt's included
  size_t counted;  // tokens, likewise, in the metrics
  CharacterCount cursor;
  TextBuffer
      json;  // unless streamed: the whole choice, kept until all are done. Or a response's closed items
  size_t reasoning_taken, arguments_taken;  // bytes that are written, the latter of the tool call `call`
  int call;
  int item, closed_items;  // of a response: the one that is open, and how many came before it
  TextBuffer item_text;
} Choice;

typedef struct Job Job;

typedef struct Members Members;

// Works on a reader's thread. It leaves `prompts` for the stepper, or an answer in `output`, or a problem.
typedef bool JobReader(Job *job, const Members *fields, Service *service);

// Some of an answer.
typedef struct {
  Link link;
  Job *job;
  TextBuffer bytes;
} Parcel;

struct Job {
  Link link;
  JobReader *read;
  TextBuffer body;
  double arrived;
  int64_t places;

  bool is_chat, streams, echoes, has_logprobs, ignores_eos;
  bool is_response, hides_reasoning;  // of a chat: it is for the Responses API; its reasoning is left out
  bool embeds, as_base64;
  bool reports_usage, repeats_usage;  // in a stream's last event, and in the others too
  bool has_ids, names_by_id;          // the answer lists its ids; its log-probabilities name tokens by them
  int top_count;
  int n;  // choices a prompt
  int min_tokens, max_tokens;
  const char *limit_param;  // that set max_tokens. Without one, it counts only as far as the context has room
  int kept_tokens;          // of a longer prompt: 0 is all, and -1 as many as fit
  bool keeps_start;         // and not the end
  uint64_t id, seed;
  bool has_seed;
  minf_options *options;
  Prompt *prompts;
  size_t prompt_count;

  Choice *choices;               // [prompt_count, n]
  size_t unfinished, held_back;  // choices; those held back are the last, and not yet submitted
  size_t first_open;             // all choices before it are finished
  TextBuffer head;               // what the answer, or each of its events, starts with
  double due;                    // of a stream's next parcel
  bool has_token, has_event;
  int event_count;  // of a response
  size_t held_bytes, prompt_tokens, reused_tokens, new_tokens;
  int64_t drafted_tokens, accepted_tokens;  // of the choices that have finished
  TextBuffer output;
  Problem problem;
  Parcel last;  // part of the job, so that its return needs no memory

  // Whoever has the job, only the loop touches the first two, and only the loop sets the third.
  struct Connection *connection;  // NULL once the client has left
  size_t body_bytes;
  atomic_bool abandoned;
};

// Takes more places for the job, or leaves a 429.
bool job_reserve(Job *job, Service *service, int64_t places);

// The most new tokens that a choice for this prompt has.
int job_new_tokens(const Job *job, const Prompt *prompt, const Service *service);

// Whether the output so far is whole, and an answer of that size is allowed.
bool job_check_output(Job *job, const Service *service, size_t bytes);

// These set one of the job's options, or leave a problem that blames the field `param`.
bool job_set(Job *job, const char *option, const char *value, const char *param);
bool job_set_integer(Job *job, const char *option, uint64_t value);

// Moves the job's output into a parcel. Without memory for one, it stays for the next, or for the last.
void job_pack(Job *job, bool is_last, Chain *parcels);
void send_parcels(Service *service, Chain parcels);
void wake_loop(const Service *service);
void job_release(Job *job, Service *service);

// A job's way through the engine. job_read returns whether it has choices to run; if not, it has its answer
// or a problem. job_follow comes after each step, and returns whether the job goes on; if not, it is packed.
bool job_read(Job *job, Service *service);
void job_submit(Job *job, const Service *service);
bool job_follow(Job *job, Service *service, double now, Chain *parcels);

// The workers, for pthread_create. Each takes the Service, and returns once its queue is closed and empty.
void *read_short_bodies(void *service);
void *read_long_bodies(void *service);
void *run_stepper(void *context);
