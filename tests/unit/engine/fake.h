// A model on a scripted device that keeps four steps in flight. Its KV cache holds token ids, and a row's
// result is a hash of all that the row can see there, so a wrong page, position or slot changes the results.
// It asserts the rules of kernels/batch.h on every batch.
#pragma once

#include "engine/api/model.h"
#include "tests/unit/engine/support.h"

// The ids of vocabulary/vocab.json. LEAD and TRAIL are the two bytes of an accented e.
enum { X, E, N, D, Y, XE, DY, LEAD, TRAIL, END_OF_TEXT, FAKE_VOCABULARY };
enum { FAKE_CONTEXT = 1024, FAKE_MAX_SEQUENCES = 64, FAKE_LOG_STEPS = 64 };

typedef struct {
  int sequence_count, row_count, output_count;
  BatchSequence sequences[FAKE_MAX_SEQUENCES];  // their pages are not to be read
  int chosen_rows;                              // that were TOKEN_SAMPLED
} LoggedStep;

typedef struct {
  Backend backend;
  // The test's to set.
  const int32_t *script;  // the first tokens to choose, in place of the hash's
  size_t script_length;
  int failing_submit, failing_collect;  // counted from 1; 0 is none
  int ban_length;  // if set, it asserts that just the tokens at positions below this have biases
  bool lacks_flash;
  int most_pages;  // that its memory holds; 0 is any number
  // What it saw.
  RunnerConfig config;
  int submits, collects, most_in_flight, rows;
  int followers, device_lookups;   // sequences of a step that followed, and that had TOKEN_LOOKUP
  LoggedStep log[FAKE_LOG_STEPS];  // the first steps
} Fake;

// `fake` must outlive the model.
minf_model *fake_model_open(Fake *fake);

// What follows `count` ids when there is no script: the token, never END_OF_TEXT, and any token's score.
// While fake_period is above 0, most tokens repeat the one that many before them.
extern int fake_period;
int32_t fake_choice(const int32_t *ids, int count);
float fake_logprob(const int32_t *ids, int count, int32_t token);

size_t count_new(const minf_request *request);
// Asserts that its results so far are what it would have got alone.
void check_and_free(minf_request *request, size_t score_from);
