// The lab's CUDA kernels as host C++, and stand-ins for what needs a real GPU: cuBLASLt and timing.
#include "tests/emulator/emulator.h"
// The emulator comes first.
#include "tools/lab/cuda/convolution.cu"
#include "tools/lab/cuda/elementwise.cu"
#include "tools/lab/cuda/gemm.cu"
#include "tools/lab/cuda/kernels.cu"
#include "tools/lab/cuda/norm.cu"

CublasLt *cublaslt_plan(const Gemm &, const void *, void *, Error *error) {
  error_set(error, ERROR_UNSUPPORTED, "the emulator has no cuBLASLt");
  return nullptr;
}
void cublaslt_gemm(Stream &stream, CublasLt &, const Gemm &) { stream.note(cudaErrorNotSupported); }
void cublaslt_close(CublasLt *) {}

extern "C" bool lab_cuda_sample(double *, int *, Backend *, Work, const TimingOptions *, Error *error) {
  return FAIL(error, ERROR_UNSUPPORTED, "the emulator times nothing");
}
