// Between LaunchShape, which tuning speaks, and the choices that launchers take.
#pragma once

#include "kernels/cuda/workspace.cuh"

extern "C" {
#include "kernels/cuda/tuning/tuning_backend.h"
}

LaunchShape launch_shape_of(const GemmLaunch &choice);

// Checks a shape against every stage of `op`, and puts the choice that it stands for in `tuning`, whose sizes
// are set. A specialised shape still lacks its kernel.
bool resolve_shape(StepTuning &tuning, const Workspace &space, TunedOp op, Error *error);
