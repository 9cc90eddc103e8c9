// One record on its way through `batch`: made into a request's body, run as a job of the server's, and
// joined with its answer.
#pragma once

#include "tools/common/records/record_reader.h"
#include "tools/server/service.h"

enum { MAX_RESULT_NAMES = 10 };

// What is the same for every record.
typedef struct {
  RecordReader reader;
  const Arguments *arguments;
  bool names_column;   // with --column
  bool as_chat;        // a prompt is a user's message
  const char *system;  // before that message, or NULL
  bool has_logprobs;
  uint64_t seed;
  const char *results[MAX_RESULT_NAMES];
  bool has_plain;    // a record that takes all its settings from the flags was read
  bool has_kind[2];  // by is_chat: such a record was read
  TextList noted;    // the notices that were given
} ItemSource;

typedef struct {
  Record record;  // whose text is the body
  size_t line;
  double fraction_read;  // of the input, with this record
  uint64_t seed;
  bool is_chat, is_request;  // the second: an OpenAI batch line, which gets the whole response
  bool is_written;           // by an earlier run
  bool is_finished;          // `record.json` is then its line of output
  Job *job;                  // while it runs
  TextBuffer logprobs;
  size_t prompt_tokens, new_tokens;
  bool is_cut, is_empty;  // by the context; of text
} Item;

// `source` cannot be moved afterwards.
void items_open(ItemSource *source, const Arguments *arguments);
void items_close(ItemSource *source);

// `index` counts the records before it.
LineResult item_read(ItemSource *source, bool wait, uint64_t index, Item *item);

typedef enum { MATCH_NONE, MATCH_ANSWER, MATCH_ERROR } Match;

// What an earlier run's line of output, which a line end follows, is to this record.
Match item_match(const Item *item, const char *line, size_t length);

// These leave it either running or finished. Advance it after each step.
void item_start(Item *item, Service *service);
void item_advance(Item *item, Service *service);

void item_free(Item *item);
