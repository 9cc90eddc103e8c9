// One record on its way through `score`: parsed and tokenized, scored a window at a time, then written.
#pragma once

#include <math.h>

#include "tools/cli/score/scorer.h"
#include "tools/common/input.h"
#include "tools/common/records/record.h"

// What is the same for every line.
typedef struct {
  const minf_tokenizer *tokenizer;
  minf_options *options;  // for tokenizing
  FileFormat format;
  const char *column;  // or NULL
  bool writes_csv, adds_bos, per_token, per_word;
  const char *results[9];  // the fields that the JSON output adds, ending with NULL
} JobRules;

// Sets `results` from the other fields.
void name_results(JobRules *rules);

typedef struct {
  size_t start, end;  // in bytes
  size_t token_count, scored_tokens;
  double logprob;  // of the scored tokens
  bool is_whole;   // whether those are all that the word has
} WordScore;

typedef struct {
  size_t line, line_bytes;  // its number, from 1, and its length
  double fraction_read;     // of the input, with this line
  Record record;            // whose text, for a pair, is the context and then the continuation
  bool is_pair;
  bool has_idle_context;  // beside a text, where it only passes through
  size_t typed_context_bytes;
  size_t context_bytes;  // of a pair, without the white space at the context's end
  int32_t *ids;          // [count]; none if the record has an error
  size_t *offsets;       // [count, 2]
  float *logprobs;       // [count], from `first` on
  size_t count;
  size_t listed;      // the first token that is listed
  size_t first;       // the first that is scored
  TextBuffer tokens;  // the open array of "tokens"
  size_t scored;
  double logprob;
  bool greedy;
  bool boundary_moved;  // the scored tokens are not just those of the continuation
  WordScore *words;     // [word_count], after the last window
  size_t word_count;
} LineJob;

static inline double surprisal_bits(double logprob) { return (0 - logprob) / M_LN2; }
static inline double job_perplexity(const LineJob *job) {
  return job->scored ? exp(-job->logprob / (double)job->scored) : NAN;
}

// The only user of the rules' options, and so free to run on another thread than the rest. A table's record
// is already filled.
void job_prepare(LineJob *job, const JobRules *rules, const char *line);

void job_take_window(LineJob *job, const JobRules *rules, const Scored *scored);
void job_sum_words(LineJob *job);
void job_add_result(TextBuffer *out, LineJob *job, const JobRules *rules);
void job_free(LineJob *job);
