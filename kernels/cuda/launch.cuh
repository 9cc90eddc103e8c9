// Launching kernels, and turning run-time types into template arguments.
#pragma once

#include <cuda_runtime.h>

#include <utility>

#include "kernels/cuda/common/numbers.cuh"

extern "C" {
#include "engine/base/memory.h"
#include "kernels/backend.h"
}

#ifndef __CUDACC_RTC__  // which compiles no host code

// What kernels may use: the least of the device, the code built for it and CudaConfig.max_capability.
struct Gpu {
  int capability;
  bool hopper;  // wgmma and TMA
  int multiprocessors;
  size_t shared_bytes;  // for one block
  bool always_streams;  // as in CudaConfig
};

struct KernelTimer;

// A stream of kernels. The first failure sticks, so launchers need no checks.
struct Stream {
  Gpu gpu;
  cudaStream_t handle;
  bool overlap;         // launch kernels before their predecessors end
  bool follows_kernel;  // false at a step's start: that is its one full dependency
  uint64_t launches;
  cudaError_t status;
  KernelTimer *timer = nullptr;  // during a step that is profiled

  void note(cudaError_t result) {
    if (status == cudaSuccess) status = result;
  }
};

// Around a launch, if the stream has a timer. A NULL kernel is cuBLAS's.
void timer_start(Stream &stream, const void *kernel);
void timer_stop(Stream &stream);

struct Grid {
  dim3 blocks;
  int threads;
  size_t shared_bytes = 0;
  int cluster = 1;                                    // blocks, along x
  int shared_percent = cudaSharedmemCarveoutDefault;  // of a multiprocessor's memory; the rest is L1
};

// The limit belongs to the kernel, which other threads launch too, so it is only ever raised.
inline void share_memory(Stream &stream, const void *kernel, const Grid &grid) {
  cudaFuncAttributes now = {};
  if (grid.shared_bytes <= 16 * 1024) return;  // within the default, beside any kernel's static share
  stream.note(cudaFuncGetAttributes(&now, kernel));
  if (grid.shared_bytes > static_cast<size_t>(now.maxDynamicSharedSizeBytes)) {
    const int most = static_cast<int>(stream.gpu.shared_bytes - now.sharedSizeBytes);
    stream.note(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  }
  if (grid.shared_percent != cudaSharedmemCarveoutDefault) {
    stream.note(
        cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, grid.shared_percent));
  }
}

// Every kernel calls pdl_wait() in at least one block, so that finishing implies its predecessors
// have.
template <typename... Parameters, typename... Arguments>
void launch(Stream &stream, void (*kernel)(Parameters...), Grid grid, const Arguments &...arguments) {
  share_memory(stream, reinterpret_cast<const void *>(kernel), grid);
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {grid.blocks,   dim3(grid.threads), grid.shared_bytes,
                               stream.handle, attributes,         0};
  if (stream.overlap && stream.follows_kernel) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  if (stream.timer) timer_start(stream, reinterpret_cast<const void *>(kernel));
  stream.note(cudaLaunchKernelEx(&config, kernel, arguments...));
  if (stream.timer) timer_stop(stream);
  stream.follows_kernel = true;
  stream.launches++;
}

// Each calls `body` with a value of the C++ type, for `using T = decltype(value)`.
template <typename Body>
void with_16_bit_type(DType type, Body body) {
  type == DTYPE_F16 ? body(half{}) : body(nv_bfloat16{});
}

template <typename Body>
void with_float_type(DType type, Body body) {
  type == DTYPE_F32 ? body(float{}) : with_16_bit_type(type, body);
}

// Weights are INT8, or of the compute type T.
template <typename T, typename Body>
void with_weight_type(DType type, Body body) {
  type == DTYPE_I8 ? body(Int8{}) : body(T{});
}

// Calls `body` with `index`, which is below COUNT, as a compile-time constant.
template <int COUNT, typename Body>
void with_index(int index, Body body) {
  if (index == COUNT - 1) return body(std::integral_constant<int, COUNT - 1>{});
  if constexpr (COUNT > 1) with_index<COUNT - 1>(index, body);
}

// Turns a CUDA failure into an Error that says what was being done.
bool cuda_ok(cudaError_t result, const char *doing, Error *error);

#endif
