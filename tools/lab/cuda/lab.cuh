// The lab's kernels on a GPU: their state, and the launchers behind LabKernels.
#pragma once

#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/launchers.cuh"

extern "C" {
#include "tools/lab/ops/lab_kernels.h"
}

constexpr int LAB_THREADS = 256;

struct CublasLt;

// A planned GEMM. The engine's kernels take A [m, depth] and B [n, depth], and write no beta * C.
struct GemmPlan {
  Gemm gemm;
  GemmOp op;
  GemmLaunch choice;
  void *packed_a, *packed_b;  // where an operand's layout or depth differs from that
  float *products;            // [m, op.stride], where they cannot write `out` themselves
  void *bias;                 // [n], of the GEMM's type
  CublasLt *cublas;
};

struct CudaKernels : LabKernels {
  Stream stream;
  Allocations allocations;
  GemmPlan plan;
};

void map_values(Stream &stream, const LabCall &call);
void sum_values(Stream &stream, const LabCall &call);
void normalize_rows(Stream &stream, const LabCall &call);
void convolve(Stream &stream, const LabCall &call);

// out [rows, stride] from in [rows, columns], or from in [columns, rows]. The rest of a row is zeros.
struct Repacking {
  void *out;
  const void *in;
  int rows, columns, stride;
  bool transposes;
};

void repack(Stream &stream, DType type, const Repacking &op);

const char *plan_gemm(LabKernels *kernels, const Gemm *gemm, Error *error);
void run_planned_gemm(CudaKernels &kernels);

// cuBLASLt, with the algorithm that its heuristic ranks first. `bias` is fused unless NULL.
CublasLt *cublaslt_plan(const Gemm &gemm, const void *bias, void *workspace, Error *error);
void cublaslt_gemm(Stream &stream, CublasLt &plan, const Gemm &gemm);
void cublaslt_close(CublasLt *plan);
