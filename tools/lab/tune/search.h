// The search for one size of step. Kernels overlap their neighbours, so a shape is judged by the time of the
// whole step, with the winners so far in place.
#pragma once

#include "kernels/cuda/tuning/tuning.h"

typedef enum {
  RESULT_RIGHT,
  RESULT_WRONG,
  RESULT_UNUSABLE,  // it did not compile or load
  RESULT_FAILED,    // the device did, which ends the search
} Result;

// What runs steps. NULL shapes are the defaults.
typedef struct {
  void *context;
  // Compares what `op` computes with what the defaults do. `difference` is a share of the tolerance.
  Result (*check)(void *context, const TunedStep *shapes, TunedOp op, StepSize size, double *difference,
                  Error *error);
  // One sample of a step's time.
  bool (*time)(void *context, const TunedStep *shapes, StepSize size, double *seconds, Error *error);
} Judge;

typedef struct {
  LaunchShape shape;
  Result result;
  double difference;
  double seconds;  // of the whole step, if the result is right
} Candidate;

// The first candidate is the default.
typedef struct {
  TunedOp op;
  Candidate *candidates;
  size_t count;
} OpSweep;

// The fastest or slowest of those that are right.
const Candidate *sweep_best(const OpSweep *sweep);
const Candidate *sweep_worst(const OpSweep *sweep);

typedef struct {
  StepSize size;
  // Winners are tried on fewer rows, and in decoding on other lengths, for as long as they are not slower.
  int least_rows, most_tokens;
  OpSweep sweeps[TUNED_OPS];
  size_t sweep_count;
  // Before each candidate; false cancels. May be NULL.
  bool (*proceed)(void *context, const OpSweep *sweep, size_t done);
  void *proceed_context;

  TunedStep winners;  // where the search starts, and what it found
  double default_seconds, tuned_seconds;
  Error unusable;  // why the last such candidate was
} Search;

// On success `winners` beat the defaults in a last contest, or are the defaults.
bool search_run(Search *search, const Judge *judge, Error *error);

bool has_winners(const TunedStep *step);
