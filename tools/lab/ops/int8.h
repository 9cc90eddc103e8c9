// What INT8 costs a matrix under each scheme of scales, with the engine's own rounding and levelling.
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/pool.h"

typedef struct Int8Matrix Int8Matrix;

// Set `group` and `pool`, and free `matrices` at the end.
typedef struct {
  int group;  // neighbours in a row that share a scale; the last group may be shorter
  Pool *pool;
  bool (*goes_on)(const char *name);  // hears of each matrix first, and may cancel; or NULL
  Int8Matrix *matrices;
  size_t count, capacity;
} Int8Survey;

// Bell-shaped values, in columns that differ in mean and spread as those of trained weights do.
bool int8_survey_random(Int8Survey *survey, int rows, int columns, Error *error);

// The matrices, as the engine joins them, whose names hold `filter`. `source` is as for model_open.
bool int8_survey_model(Int8Survey *survey, const char *source, const char *filter, Error *error);

// Both sum over the survey's matrices; the JSON also lists each.
void add_int8_table(TextBuffer *out, const Int8Survey *survey, const char *source);
void emit_int8(TextBuffer *json, const Int8Survey *survey, const char *source);
