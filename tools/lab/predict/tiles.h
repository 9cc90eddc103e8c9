// What predict asks of the CUDA kernels: which tiles can run a GEMM, and to run it with one of them.
#pragma once

#include "tools/lab/ops/lab_kernels.h"
#include "tools/lab/predict/cost_model.h"

// Fills multiprocessors and l2_bytes.
void tiles_describe_gpu(Calibration *calibration, const Backend *backend);

// Returns how many there are.
int tiles_list(LaunchShape out[MAX_TILES], const Backend *backend, const GemmSpec *gemm);

// As kernels->plan_gemm, with gemm.kernel taken from the tile.
bool tiles_plan(LabKernels *kernels, Gemm gemm, const LaunchShape *tile, Error *error);
