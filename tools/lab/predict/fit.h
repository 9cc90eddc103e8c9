// Fitting a calibration's terms to measurements, and judging it by others.
#pragma once

#include "tools/lab/predict/cost_model.h"

// True for a fifth of all sizes, which fitting leaves out.
bool is_held_out(const GemmSpec *gemm);

// Fills the terms, peaks and errors of a calibration that has its GPU's sizes and tiles, and drops the tiles
// that no fitted sample used.
bool fit_calibration(Calibration *calibration, const Samples *samples, Error *error);

// The errors of time or of energy, over all samples or the held-out ones. Those of unknown tiles do not
// count.
bool judge_calibration(Errors *errors, const Calibration *calibration, const Samples *samples, bool energy,
                       bool only_held_out, Error *error);
