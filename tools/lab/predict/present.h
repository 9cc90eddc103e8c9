// What `mini-infer predict` shows. Each function adds the same results to the JSON object and the plain text.
#pragma once

#include "tools/lab/commands.h"
#include "tools/lab/predict/cost_model.h"

// Opens the object with the calibration. `source` is its file, or NULL for the shipped one; `measured_on` is
// a GPU's name, or NULL.
void present_calibration(Presentation *out, const Calibration *calibration, const char *source,
                         const char *measured_on);

typedef struct {
  const TileModel *tile;
  Prediction predicted;
  TimedGemm measured;  // no seconds unless it was
} TileCandidate;

// `candidates` are sorted by time, and `chosen` is one of them.
void present_gemm(Presentation *out, const Calibration *calibration, const GemmSpec *gemm,
                  const TileCandidate *candidates, int count, const TileCandidate *chosen);

// `fitted` says that the calibration was made from these samples.
void present_samples(Presentation *out, const Calibration *calibration, const Samples *samples, bool fitted);
