// Listing and changing the launch shapes of a CUDA runner. No step may be in flight.
#pragma once

#include "kernels/cuda/tuning/nvrtc/kernel_cache.h"
#include "kernels/cuda/tuning/tuning_file.h"

enum { MAX_LAUNCH_SHAPES = 320, MAX_SPECIALISED_SHAPES = 256 };

// The shapes that can run `op` in a step of this size: the default, the other built-in ones, and at most
// `specialised` that need compiling. Returns how many, which is 0 if the plan leaves nothing to choose.
size_t cuda_list_shapes(const Runner *runner, TunedOp op, StepSize size, int specialised,
                        LaunchShape out[MAX_LAUNCH_SHAPES]);

// Has the runner launch these shapes, and the defaults for all other steps. A shape that cannot run is an
// error that says why, and leaves the defaults everywhere. Only specialised shapes need `cache`.
bool cuda_use_shapes(Runner *runner, const TunedStep *steps, size_t count, KernelCache *cache, Error *error);

// What to compile for a specialised shape from cuda_list_shapes.
KernelRequest cuda_kernel_request(Runner *runner, TunedOp op, const LaunchShape *shape);

// The shape of `op` in `step` as a row of select/winners.cuh. Returns false if that table does not take its
// kernel.
bool cuda_winner_row(char *out, size_t capacity, Runner *runner, const TunedStep *step, TunedOp op);

// `version` is the program's.
TuningKey cuda_tuning_key(Runner *runner, const char *version);
