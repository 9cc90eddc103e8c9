// One line on its way through `score`: parsed and tokenized, scored a window at a time, then written.
#pragma once

#include "tools/cli/score/record.h"
#include "tools/cli/score/scorer.h"

// What is the same for every line.
typedef struct {
  const minf_tokenizer *tokenizer;
  minf_options *options;  // for tokenizing
  bool as_json, adds_bos, per_token, per_word;
} JobRules;

typedef struct {
  size_t line, line_bytes;  // its number, from 1, and its length
  double fraction_read;     // of the input, with this line
  Record record;
  int32_t *ids;     // [count]; none if the record has an error
  size_t *offsets;  // [count, 2]
  float *logprobs;  // [count], from `first` on
  size_t count;
  size_t listed;      // the first token that is listed
  size_t first;       // the first that is scored
  TextBuffer tokens;  // the open array of "tokens"
  size_t scored;
  double logprob;
  bool greedy;
} LineJob;

// The only user of the rules' options, and so free to run on another thread than the rest.
void job_prepare(LineJob *job, const JobRules *rules, const char *line);

void job_take_window(LineJob *job, const JobRules *rules, const Scored *scored);
void job_add_result(TextBuffer *out, LineJob *job, const JobRules *rules);
void job_free(LineJob *job);
