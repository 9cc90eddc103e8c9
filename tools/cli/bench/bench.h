// `mini-infer bench`: its rows, and the steps that make, time, judge and print them.
#pragma once

#include "tools/cli/profile_output.h"
#include "tools/common/terminal.h"

typedef struct {
  double median, least, most;
} Spread;

typedef struct {
  double perplexity, reference_perplexity, mean_kl, top1_agreement;
  size_t scored;
} Quality;

typedef struct {
  TextBuffer label;
  TextBuffer model_key;  // equal for rows that can share a loaded model
  minf_options *options;
  bool gpu_only;                  // means nothing on the CPU
  bool uses_blas;                 // may load cuBLAS, whose memory the process then keeps
  int batch;                      // sequences at once
  int prompt_tokens, new_tokens;  // as asked for, 0 if not; time_row settles the second

  // Measured. Until then `model` is NULL.
  json_object *model, *engine;
  int prefill_tokens, decode_prompt_tokens;
  Spread prefill, decode;  // tokens/s over the batch; decode is NaN with one new token
  double first_token_seconds, launches_per_token;
  double bytes_per_second, bandwidth;  // read in decode; the device's most
  double watts, joules_per_token;      // in the decode test; NaN without a counter
  int64_t peak_bytes;
  json_object *prefill_profile, *decode_profile;  // with --profile or --trace
  Quality quality;
} Row;

typedef struct {
  const Arguments *arguments;
  Row *rows;
  size_t count;
  int repeats;
  size_t runs_done;
  Progress progress;
  Trace trace;
  int quality_window;  // 0 without --quality
} Bench;

// The ladder, unless --kernels is given, crossed with every comma list.
void make_rows(Bench *bench);
void drop_row(Bench *bench, Row *row);
void free_rows(Bench *bench);

bool share_model(const Row *a, const Row *b);
bool same_device(const Row *a, const Row *b);
double device_bandwidth(const Bench *bench, const Row *member);  // 0 until some row on its device has it

void time_row(Bench *bench, Row *row, minf_model *model);

// New ids [count] for the start of `text`, on which judge_rows compares every row with f32.
int32_t *quality_tokens(const Bench *bench, const minf_model *model, const TextBuffer *text, size_t *count);
void judge_rows(Bench *bench, const int32_t *ids, size_t count);

void add_bench_json(TextBuffer *out, const Bench *bench);
void add_bench_tables(TextBuffer *out, const Bench *bench);
