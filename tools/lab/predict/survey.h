// Measuring a GPU on random GEMMs, to fit a calibration or to judge one.
#pragma once

#include "tools/lab/predict/meter.h"

enum { SURVEY_VALUES = 1 << 26 };  // the most in one operand

// Starts a calibration: the GPU's name, sizes and bandwidth, and its tiles with the sizes that each can run.
bool survey_gpu(Calibration *calibration, const Meter *meter, Error *error);

// Draws GEMMs for about `seconds`, and times each with every tile of the calibration that can run it. For
// every second GEMM it also measures energy: in turn with the fastest tile, and with any.
bool survey_gemms(Samples *samples, Meter *meter, const Calibration *calibration, uint64_t seed,
                  double seconds, Error *error);
