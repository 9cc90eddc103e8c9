// LabKernels on a GPU: a stream, memory, and the way to each launcher.
#include <cstdlib>

#include "tools/lab/cuda/lab.cuh"

static CudaKernels &own(LabKernels *kernels) { return *static_cast<CudaKernels *>(kernels); }

static void *allocate_array(LabKernels *kernels, size_t bytes, Error *error) {
  CudaKernels &self = own(kernels);
  void *memory = self.allocations.add(bytes, false, "an op's arrays", error);
  if (memory) self.stream.note(cudaMemsetAsync(memory, 0xFF, bytes, self.stream.handle));
  self.stream.follows_kernel = false;
  return memory;
}

static bool copy(LabKernels *kernels, void *to, const void *from, size_t bytes, Error *error) {
  Stream &stream = own(kernels).stream;
  stream.note(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream.handle));
  stream.note(cudaStreamSynchronize(stream.handle));
  stream.follows_kernel = false;
  return cuda_ok(stream.status, "running an op", error);
}

static void launch_call(LabKernels *kernels, const LabCall *call) {
  Stream &stream = own(kernels).stream;
  switch (call->kernel) {
    case LAB_SUM: sum_values(stream, *call); break;
    case LAB_NORM:
    case LAB_NORM_GELU: normalize_rows(stream, *call); break;
    case LAB_CONVOLVE:
    case LAB_CONVOLVE_NORM_RELU: convolve(stream, *call); break;
    case LAB_TRANSPOSE:
      repack(stream, call->type, {call->out, call->in, call->rows, call->width, call->width, true});
      break;
    default: map_values(stream, *call);
  }
  kernels->launches = stream.launches;
}

static void run_gemm(LabKernels *kernels) {
  run_planned_gemm(own(kernels));
  kernels->launches = own(kernels).stream.launches;
}

static void close_kernels(LabKernels *kernels) {
  CudaKernels &self = own(kernels);
  if (self.stream.handle) cudaStreamSynchronize(self.stream.handle);
  cublaslt_close(self.plan.cublas);
  if (self.stream.handle) cudaStreamDestroy(self.stream.handle);
  self.allocations.release();
  free(&self);
}

extern "C" LabKernels *lab_cuda_kernels(Backend *backend, bool overlap, Error *error) {
  auto *self = static_cast<CudaKernels *>(allocate(1, sizeof(CudaKernels), error));
  if (!self) return nullptr;
  Stream &stream = self->stream;
  int driver = 0;
  stream.gpu = static_cast<CudaBackend *>(backend)->gpu;
  stream.note(cudaStreamCreateWithFlags(&stream.handle, cudaStreamNonBlocking));
  stream.note(cudaDriverGetVersion(&driver));
  stream.overlap = overlap && stream.gpu.capability >= 90 && min_int(driver, CUDART_VERSION) >= 12030;
  *static_cast<LabKernels *>(self) = {stream.handle, 0,         0,        allocate_array, copy,
                                      launch_call,   plan_gemm, run_gemm, close_kernels};
  if (cuda_ok(stream.status, "making a stream", error)) return self;
  close_kernels(self);
  return nullptr;
}
