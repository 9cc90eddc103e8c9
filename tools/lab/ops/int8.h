// What INT8 costs a matrix under each scheme of scales, with the engine's own rounding and levelling.
#pragma once

#include "engine/base/pool.h"

#include <stddef.h>

typedef enum { SCALE_TENSOR, SCALE_ROW, SCALE_GROUP, SCALE_COUNT } ScaleScope;

typedef struct {
  double bytes;  // integers, f32 scales, and a levelled matrix's f32 mean and scale for each column
  double squared_errors, largest_error;  // in the matrix's own units
} Int8Cost;

typedef struct {
  char name[256];  // of all the tensors that the engine joins into it
  int rows, columns;
  double squares;                  // of its values
  Int8Cost costs[SCALE_COUNT][2];  // as it is, and levelled
} Int8Matrix;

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
