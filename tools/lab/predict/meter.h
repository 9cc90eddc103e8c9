// Measures GEMMs on a GPU: each is checked, timed warm, and if asked looped for as long as its power takes
// to read. NVML's counter moves only every 20 to 100 ms, so power is taken between two of its ticks.
#pragma once

#include "tools/lab/ops/lab_kernels.h"
#include "tools/lab/predict/cost_model.h"

typedef struct {
  Lab lab;
  double tick_seconds;              // of the energy counter; 0 without one
  LabKernels *memory;               // holds the rest
  void *inputs[DTYPE_I8], *output;  // A and B both lie in their type's inputs
  size_t capacity;                  // of each, in values
} Meter;

// `device` is auto, cuda or cuda:N. No operand may have more than `values`. Close it after a failure too.
bool meter_open(Meter *meter, const char *device, size_t values, Error *error);
void meter_close(Meter *meter);

// The values in the GEMM's largest operand.
size_t gemm_values(const GemmSpec *gemm);

// Fills the rest of a sample from its GEMM and tile. A wrong result is an error.
bool meter_measure(Meter *meter, TimedGemm *sample, bool with_energy, Error *error);

enum { SURVEY_VALUES = 1 << 26 };  // the most in one operand

// Starts a calibration: the GPU's name, sizes and bandwidth, and its tiles with the sizes that each can run.
bool survey_gpu(Calibration *calibration, const Meter *meter, Error *error);

// Draws GEMMs for about `seconds`, and times each with every tile of the calibration that can run it. For
// every second GEMM it also measures energy: in turn with the fastest tile, and with any.
bool survey_gemms(Samples *samples, Meter *meter, const Calibration *calibration, uint64_t seed,
                  double seconds, Error *error);
