// Calibrations and measurements as JSON (docs/predict.md).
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
void emit_measured(TextBuffer *json, const Sample *sample);

// False unless it is "f32", "f16" or "bf16".
bool type_parse(GemmSpec *gemm, const char *name);
