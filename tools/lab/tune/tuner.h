// One model under tuning: its runners, its candidates and their compilation, and its place in the file.
// A failure ends the program.
#pragma once

#include "engine/api/model.h"
#include "tools/lab/commands.h"
#include "tools/lab/tune/steps.h"

typedef struct {
  // Set by the caller.
  const minf_model *model;
  KernelCache *cache;
  char *path;           // of the tuning file, or NULL to save nothing
  bool overwrites;      // the file is the program's own
  unsigned ops;         // a bit for each TunedOp to sweep, or 0 for all
  LaunchShape *shapes;  // to try in place of the usual candidates
  size_t shape_count;
  int specialised;  // candidates for each GEMM

  Plan plan;
  Steps *steps;
  TuningKey key;
  int compiler;  // NVRTC's version, or 0
  Progress progress;
  const Search *current;
} Tuner;

// Opens the runners that `searches` need, with the kernels that `options` choose.
void tuner_open(Tuner *tuner, const minf_options *options, const Search *searches, size_t count);
void tuner_close(Tuner *tuner);

// Fills the search's sweeps, whose candidates the caller frees.
void tuner_list(Tuner *tuner, Search *search);
// Compiles the specialised candidates on all the model's threads, runs the search and saves its winners.
void tuner_run(Tuner *tuner, Search *search);

// Such as "decode, 16 sequences of 256 tokens".
typedef struct {
  char text[80];
} StepName;
StepName step_name(StepSize size);

// With `all`, every candidate has a row.
void add_search(TextBuffer *out, const Search *search, const Plan *plan, bool all);
void emit_search(TextBuffer *json, const Search *search, const Plan *plan);
