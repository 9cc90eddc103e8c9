// What the lab needs of a GPU beyond the engine's back end. A build without nvcc has these functions too.
#pragma once

#include "tools/lab/ops/lab_kernels.h"

// `overlap` is as in RunnerConfig.
LabKernels *lab_cuda_kernels(Backend *backend, bool overlap, Error *error);

// Fills seconds [options->samples] with the time of one call, and says how many calls made a sample.
bool lab_cuda_sample(double *seconds, int *calls, Backend *backend, Work work, const TimingOptions *options,
                     Error *error);
