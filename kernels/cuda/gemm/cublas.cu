// cuBLAS, for the baseline. It is opened on first use, so the program starts fast and runs without it.
#include <cublas_v2.h>

#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/launchers.cuh"

extern "C" {
#include "engine/base/dl.h"
}

// The header overloads this name in C++, so its type is spelt out.
using GemmFunction = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                    const void *, const void *, cudaDataType, int, const void *, cudaDataType,
                                    int, const void *, void *, cudaDataType, int, cublasComputeType_t,
                                    cublasGemmAlgo_t);

struct Cublas {
  cublasHandle_t handle;
  GemmFunction *gemm;
  decltype(&cublasDestroy_v2) destroy;
};

void *open_cublas_library(const char *name) {
  char file[64];
  snprintf(file, sizeof file, "lib%s.so.%d", name, CUBLAS_VER_MAJOR);
  return dl_open(file, CUDA_LIBRARY_FOLDER);
}

Cublas *cublas_open(cudaStream_t stream, void *workspace, Error *error) {
  void *library = open_cublas_library("cublas");
  if (!library) {
    error_set(
        error, ERROR_DEVICE,
        "cannot load libcublas.so.%d, which gemm cublas and the unfused baseline need; put its folder on "
        "LD_LIBRARY_PATH, or set gemm to auto",
        CUBLAS_VER_MAJOR);
    return nullptr;
  }
  auto *cublas = static_cast<Cublas *>(allocate(1, sizeof(Cublas), error));
  if (!cublas) return nullptr;
  decltype(&cublasCreate_v2) create;
  decltype(&cublasSetStream_v2) set_stream;
  decltype(&cublasSetWorkspace_v2) set_workspace;
  const DlSymbol symbols[] = {{"cublasCreate_v2", &create},
                              {"cublasSetStream_v2", &set_stream},
                              {"cublasSetWorkspace_v2", &set_workspace},
                              {"cublasDestroy_v2", &cublas->destroy},
                              {"cublasGemmEx", &cublas->gemm}};
  const bool found = !dl_bind(library, symbols, COUNT_OF(symbols));
  cublasStatus_t status = found ? create(&cublas->handle) : CUBLAS_STATUS_NOT_SUPPORTED;
  if (status == CUBLAS_STATUS_SUCCESS) status = set_stream(cublas->handle, stream);
  if (status == CUBLAS_STATUS_SUCCESS)
    status = set_workspace(cublas->handle, workspace, CUBLAS_WORKSPACE_BYTES);
  if (status == CUBLAS_STATUS_SUCCESS) return cublas;
  error_set(error, ERROR_DEVICE, "cuBLAS did not start (status %d); free GPU memory, or set gemm to auto",
            status);
  cublas_close(cublas);
  return nullptr;
}

void cublas_close(Cublas *cublas) {
  if (cublas && cublas->handle) cublas->destroy(cublas->handle);
  free(cublas);
}

void gemm_cublas(Stream &stream, Cublas *cublas, const GemmOp &op, float *sums, int sums_stride) {
  const cudaDataType type = op.type == DTYPE_F32   ? CUDA_R_32F
                            : op.type == DTYPE_F16 ? CUDA_R_16F
                                                   : CUDA_R_16BF;
  const float one = 1, zero = 0;
  // Taking in the padding of an odd vocabulary lets cuBLAS use its aligned kernels.
  const int columns = min_int(round_up(op.n, WEIGHT_ROW_PADDING), sums_stride);
  const cublasStatus_t status = cublas->gemm(
      cublas->handle, CUBLAS_OP_T, CUBLAS_OP_N, columns, op.m, op.k, &one, op.weight, type, op.k, op.input,
      type, op.k, &zero, sums, CUDA_R_32F, sums_stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  if (status != CUBLAS_STATUS_SUCCESS)
    stream.note(status == CUBLAS_STATUS_ALLOC_FAILED ? cudaErrorMemoryAllocation : cudaErrorLaunchFailure);
  stream.follows_kernel = false;  // its kernels do not keep our rules for starting early
  stream.launches++;
}
