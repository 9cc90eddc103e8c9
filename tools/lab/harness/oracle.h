// The reference's answer to one script, with how far from each value a right kernel may be.
#pragma once

#include "tools/lab/harness/cases.h"

// The part of a buffer that is written before a script and read after it: its rows, then guard rows.
typedef struct {
  float *initial;
  size_t count;
  const Stage *writer;  // the last one, or NULL
} Region;

typedef struct {
  const OpCase *spec;
  Plan plan;  // primitives
  bool is_gpu;
  Reference values;
  // For each value, the sum of the squares of the largest errors that rounding can have put into it. Errors
  // are taken as independent, which keeps this tight through a long reduction and a chain of stages.
  Reference noise;
  Region regions[BUFFER_COUNT];
  float *initial_pages;  // [layers, the script's pages, a page]; NULL for a plan that uses none
} Oracle;

// A rounding's deviation is under 0.6 of its largest error, so this is about seven deviations.
static inline double tolerance_of(double noise) { return 4 * sqrt(noise); }

// Makes up a script's inputs, poison and guards.
void oracle_prepare(Oracle *oracle, const Script *script);
// Puts the reference in that initial state.
void oracle_rewind(Oracle *oracle, const Script *script);
void oracle_release(Oracle *oracle);

// Runs every stage but STAGE_SAMPLE, for values and noise.
void oracle_run(const Oracle *oracle, const Batch *batch);
// The noise in what Level.shift adds to the logits of a batch's row.
double oracle_offset_noise(const Oracle *oracle, const Stage *stage, int row);

// The first thing wrong, and the largest error that was not.
typedef struct {
  char message[256];
  double worst;
} Verdict;

#define WRONG(verdict, ...) ((void)snprintf((verdict)->message, sizeof(verdict)->message, __VA_ARGS__), false)

// NaN is close to nothing.
static inline bool is_close(Verdict *verdict, double got, double wanted, double tolerance) {
  const double error = fabs(got - wanted);
  if (!(error <= tolerance)) return false;
  if (error > verdict->worst * tolerance) verdict->worst = error / tolerance;
  return true;
}

// Judges a step's results after oracle_run, and has the reference go on from the back end's tokens.
bool check_token_results(Verdict *verdict, const Oracle *oracle, const ScriptStep *step);
