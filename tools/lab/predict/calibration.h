// Fitting a calibration to measurements and judging it by others, and both as JSON (docs/predict.md).
#pragma once

#include "loaders/json.h"
#include "tools/common/format.h"
#include "tools/lab/predict/cost_model.h"

enum { CALIBRATION_VERSION = 1, CALIBRATION_MAX_BYTES = 64 << 20 };

// h100.json, which the build embeds.
extern const char shipped_calibration[];

bool calibration_read(Calibration *calibration, const Json *json, Error *error);
void emit_calibration(TextBuffer *json, const char *key, const Calibration *calibration);
void emit_errors(TextBuffer *json, const char *key, const Errors *errors);

// Appends the list's items, each with the fields that these two write.
bool samples_read(Samples *samples, const Json *list, Error *error);
void emit_gemm(TextBuffer *json, const GemmSpec *gemm);
void emit_measured(TextBuffer *json, const TimedGemm *sample);

// True for a fifth of all sizes, which fitting leaves out.
bool is_held_out(const GemmSpec *gemm);

// Fills the terms, peaks and errors of a calibration that has its GPU's sizes and tiles, and drops the tiles
// that no fitted sample used.
bool fit_calibration(Calibration *calibration, const Samples *samples, Error *error);

// The errors of time or of energy, over all samples or the held-out ones. Those of unknown tiles do not
// count.
bool judge_calibration(Errors *errors, const Calibration *calibration, const Samples *samples, bool energy,
                       bool only_held_out, Error *error);
