// The part of the CUDA runtime that the back end calls, on host memory. Work is done by the time a call
// returns. Graphs, cubins, cuBLAS and the Hopper GEMM need a GPU, and fail here.
#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/launchers.cuh"

// Few, so that small problems take the paths that fill a large GPU, and still enough to split a row's
// context.
constexpr int MULTIPROCESSORS = 8;

extern "C" {

cudaError_t cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
  return *attributes = {}, cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int) { return cudaSuccess; }

const char *cudaGetErrorString(cudaError_t result) {
  return result == cudaErrorInvalidConfiguration ? "impossible launch shape" : "not emulated";
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
  *properties = {};
  snprintf(properties->name, sizeof properties->name, "host emulator");
  properties->major = BUILT_CAPABILITY / 10;
  properties->minor = BUILT_CAPABILITY % 10;
  properties->multiProcessorCount = MULTIPROCESSORS;
  properties->sharedMemPerBlockOptin = emulator::MAX_SHARED_BYTES;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
  return *value =
             attribute == cudaDevAttrComputeCapabilityMajor ? BUILT_CAPABILITY / 10 : BUILT_CAPABILITY % 10,
         cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
  return *available = *total = size_t{1} << 30, cudaSuccess;
}
cudaError_t cudaMalloc(void **memory, size_t bytes) {
  return posix_memalign(memory, 256, bytes) == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
}
cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFree(void *memory) { return free(memory), cudaSuccess; }
cudaError_t cudaFreeHost(void *memory) { return cudaFree(memory); }
cudaError_t cudaMemsetAsync(void *memory, int byte, size_t bytes, cudaStream_t) {
  return memset(memory, byte, bytes), cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_stride, const void *from, size_t from_stride, size_t bytes,
                              size_t rows, cudaMemcpyKind, cudaStream_t) {
  for (size_t row = 0; row < rows && bytes > 0; row++) {
    memcpy(static_cast<char *>(to) + row * to_stride, static_cast<const char *>(from) + row * from_stride,
           bytes);
  }
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, 0, from, 0, bytes, 1, kind, stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
  return *stream = cudaStreamPerThread, cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t *) { return cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *, unsigned) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

cudaError_t cudaEventElapsedTime(float *, cudaEvent_t, cudaEvent_t) { return cudaErrorNotSupported; }
cudaError_t cudaFuncGetName(const char **, const void *) { return cudaErrorNotSupported; }
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return cudaErrorNotSupported; }
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t *) { return cudaErrorNotSupported; }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *, cudaGraph_t, unsigned long long) {
  return cudaErrorNotSupported;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) { return cudaErrorNotSupported; }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaErrorNotSupported; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaErrorNotSupported; }
#if CUDART_VERSION >= 12080
cudaError_t cudaLibraryLoadData(cudaLibrary_t *, const void *, cudaJitOption *, void **, unsigned,
                                cudaLibraryOption *, void **, unsigned) {
  return cudaErrorNotSupported;
}
cudaError_t cudaLibraryGetKernel(cudaKernel_t *, cudaLibrary_t, const char *) {
  return cudaErrorNotSupported;
}
cudaError_t cudaLibraryUnload(cudaLibrary_t) { return cudaErrorNotSupported; }
#endif

}  // extern "C"

void gemm_hopper(Stream &stream, const GemmOp &, const GemmLaunch &) { stream.note(cudaErrorNotSupported); }
void gemm_streaming_hopper(Stream &stream, const GemmOp &, const GemmLaunch &) {
  stream.note(cudaErrorNotSupported);
}
SkinnyKernel winner_kernel(int) { return nullptr; }
void attend_hopper(Stream &stream, const Attention &) { stream.note(cudaErrorNotSupported); }
void gemm_cublas(Stream &stream, Cublas *, const GemmOp &, float *, int) {
  stream.note(cudaErrorNotSupported);
}
void cublas_close(Cublas *) {}

Cublas *cublas_open(cudaStream_t, void *, Error *error) {
  error_set(error, ERROR_DEVICE, "the emulator has no cuBLAS");
  return nullptr;
}
