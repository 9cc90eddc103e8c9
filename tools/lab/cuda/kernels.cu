// LabKernels on a GPU: a stream, memory, and the way to each launcher.
#include <cstdlib>

#include "tools/lab/cuda/lab.cuh"

static CudaKernels &own(LabKernels *kernels) { return *static_cast<CudaKernels *>(kernels); }

static void *allocate_array(LabKernels *kernels, size_t bytes, Error *error) {
  CudaKernels &self = own(kernels);
  void *memory = self.allocations.add(bytes, false, "an op's arrays", error);
  if (memory) self.queue.note(cudaMemsetAsync(memory, 0xFF, bytes, self.queue.stream));
  self.queue.follows_kernel = false;
  return memory;
}

static bool copy(LabKernels *kernels, void *to, const void *from, size_t bytes, Error *error) {
  Queue &queue = own(kernels).queue;
  queue.note(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue.stream));
  queue.note(cudaStreamSynchronize(queue.stream));
  queue.follows_kernel = false;
  return cuda_ok(queue.status, "running an op", error);
}

static void launch_call(LabKernels *kernels, const LabCall *call) {
  Queue &queue = own(kernels).queue;
  switch (call->kernel) {
    case LAB_SUM: sum_values(queue, *call); break;
    case LAB_NORM:
    case LAB_NORM_GELU: normalize_rows(queue, *call); break;
    case LAB_CONVOLVE:
    case LAB_CONVOLVE_NORM_RELU: convolve(queue, *call); break;
    case LAB_TRANSPOSE:
      repack(queue, call->type, {call->out, call->in, call->rows, call->width, call->width, true});
      break;
    default: map_values(queue, *call);
  }
  kernels->launches = queue.launches;
}

static void run_gemm(LabKernels *kernels) {
  run_planned_gemm(own(kernels));
  kernels->launches = own(kernels).queue.launches;
}

static void close_kernels(LabKernels *kernels) {
  CudaKernels &self = own(kernels);
  if (self.queue.stream) cudaStreamSynchronize(self.queue.stream);
  cublaslt_close(self.plan.cublas);
  if (self.queue.stream) cudaStreamDestroy(self.queue.stream);
  self.allocations.release();
  free(&self);
}

extern "C" LabKernels *lab_cuda_kernels(Backend *backend, bool overlap, Error *error) {
  auto *self = static_cast<CudaKernels *>(allocate(1, sizeof(CudaKernels), error));
  if (!self) return nullptr;
  Queue &queue = self->queue;
  int driver = 0;
  queue.gpu = static_cast<CudaBackend *>(backend)->gpu;
  queue.note(cudaStreamCreateWithFlags(&queue.stream, cudaStreamNonBlocking));
  queue.note(cudaDriverGetVersion(&driver));
  queue.overlap = overlap && queue.gpu.capability >= 90 && min_int(driver, CUDART_VERSION) >= 12030;
  *static_cast<LabKernels *>(self) = {queue.stream, 0,         0,        allocate_array, copy,
                                      launch_call,  plan_gemm, run_gemm, close_kernels};
  if (cuda_ok(queue.status, "making a stream", error)) return self;
  close_kernels(self);
  return nullptr;
}
