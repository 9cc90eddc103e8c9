// The file of winners. After a line with the format's version, each line is one TunedStep, in fields between
// tabs: checksum, GPU, driver, program, plan, the step's sizes, and then one OP=SHAPE for each tuned op.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/tuning/tuning.h"

// What winners were measured on. No field holds a tab or a line feed.
typedef struct {
  char gpu[192], driver[64], program[64], plan[192];
} TuningKey;

// Fills key->plan with all that a step's speed depends on: every stage's sizes and form, and the switches.
void tuning_name_plan(TuningKey *key, const Plan *plan, const RunnerConfig *config);

typedef struct {
  TunedStep steps[MAX_TUNED_STEPS];  // the newest, if the file has more
  size_t count;
  int foreign;  // lines for this plan on another GPU, driver or program
  int damaged;
} Tuning;

// A new string: the file that the `tuning` option means by "auto" or a path.
char *tuning_path(const char *setting, Error *error);

// Fails if the file is unreadable, no tuning file or of another version. Damaged lines are only counted.
bool tuning_read(Tuning *out, const char *path, const TuningKey *key, Error *error);

// Adds `step` in place of any that was tuned at the same size, drops damaged lines and keeps all others.
// Writers take turns. A file that tuning_read refuses is replaced only if `overwrites`. With a NULL step it
// shows, before a long search, that saving will work.
bool tuning_save(const char *path, bool overwrites, const TuningKey *key, const TunedStep *step,
                 Error *error);
