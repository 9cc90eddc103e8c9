// Scores texts of any length by sliding windows. It keeps a bounded queue of windows ahead of the device, and
// hands their results back in order. What is batched together depends on the input alone, never on timing.
#pragma once

#include "tools/common/session.h"

// Rows for a command's own flags.
// clang-format off
#define SCORER_FLAGS \
  {"window", AT_LEAST(2), "--context, or the model's up to 8192", "The most tokens that the model sees at once."}, \
  {"stride", AT_LEAST(1), "half the window", "Tokens from one window's start to the next one's."}, \
  {"add-bos", ONE_OF("off, on, auto"), "off", \
   "Put the BOS token first, so that the text's first token is scored too."}, \
  BATCH_SIZE_FLAGS
#define BATCH_SIZE_FLAGS \
  {"step-tokens", AT_LEAST(0), "16384 on a GPU, 1024 on the CPU", "The most tokens in one batch."}, \
  {"sequences", AT_LEAST(1), "to fill a batch", "The most texts or windows in progress."}, \
  {"cache-tokens", AT_LEAST(0), "to fill a batch", "The KV cache's capacity."}
// clang-format on

// The result for one window.
typedef struct {
  void *owner;                  // as given to scorer_add
  const minf_request *request;  // NULL if the text has nothing to score, or on failure
  const char *failure;          // or NULL
  size_t first;                 // the position in the text of the first token that the request scored
  bool last;                    // of its text
} Scored;

typedef struct {
  void (*take)(void *context, const Scored *scored);
  void (*pause)(void *context);  // after the results of each step: the time for output and progress
  void *context;
} ScorerClient;

typedef struct {
  minf_request *request;
  TextBuffer refusal;  // why the engine did not take it
  Scored scored;
  size_t cost;
} QueuedWindow;

typedef struct {
  minf_options *options;
  minf_model *model;
  const minf_tokenizer *tokenizer;
  minf_engine *engine;
  size_t window, stride;
  bool adds_bos;
  ScorerClient client;
  QueuedWindow *queue;  // a ring
  size_t capacity, oldest, count;
  size_t cost, budget;  // in tokens
  size_t score_from;    // as set in `options`
} Scorer;

// Batching many `short_texts` takes more KV cache than a long one does.
Scorer scorer_open(const Arguments *arguments, bool short_texts, ScorerClient client);
// The same queue for whole texts to embed.
Scorer scorer_open_for_embeddings(const Arguments *arguments, ScorerClient client);
void scorer_close(Scorer *scorer);

// Queues the scoring of ids[first] onward, where `first` is at least 1. Earlier results may be handed back
// meanwhile. `held_bytes` is the memory that the owner keeps until its last result, and counts toward the
// bound.
void scorer_add(Scorer *scorer, const int32_t *ids, size_t count, size_t first, void *owner,
                size_t held_bytes);

// As scorer_add. A text that `is_skipped` only keeps its place in the order.
void scorer_add_embedding(Scorer *scorer, const int32_t *ids, size_t count, bool is_skipped, void *owner,
                          size_t held_bytes);

// Hands back everything that is queued.
void scorer_drain(Scorer *scorer);
