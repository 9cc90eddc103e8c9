// cuBLASLt, opened on first use. It is column-major, so it is asked for the transpose: out' = B' x A'.
#include <cublasLt.h>
#include <dlfcn.h>

#include <cstdlib>

#include "tools/lab/cuda/lab.cuh"

struct CublasLt {
  void *library, *workspace;
  cublasLtHandle_t handle;
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, out;
  cublasLtMatmulHeuristicResult_t choice;
  decltype(&cublasLtMatmul) matmul;
  cublasStatus_t status;  // the first failure

  template <typename Function, typename... Arguments>
  void call(const char *name, Arguments... arguments) {
    const auto function = reinterpret_cast<Function *>(dlsym(library, name));
    if (status == CUBLAS_STATUS_SUCCESS)
      status = function ? function(arguments...) : CUBLAS_STATUS_NOT_SUPPORTED;
  }
};

#define CALL(name, ...) plan->call<decltype(name)>(#name, __VA_ARGS__)

static void describe(CublasLt *plan, const Gemm &gemm, const void *bias) {
  const cudaDataType type = gemm.type == DTYPE_F32   ? CUDA_R_32F
                            : gemm.type == DTYPE_F16 ? CUDA_R_16F
                                                     : CUDA_R_16BF;
  const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t &layout, int rows, int columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    CALL(cublasLtMatrixLayoutInit_internal, &layout, sizeof layout, type, columns, rows, columns);
  };
  lay_out(plan->a, gemm.m, gemm.k, gemm.form.transpose_a);
  lay_out(plan->b, gemm.k, gemm.n, gemm.form.transpose_b);
  lay_out(plan->out, gemm.m, gemm.n, false);

  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    CALL(cublasLtMatmulDescSetAttribute, &plan->operation, attribute, &value, sizeof value);
  };
  CALL(cublasLtMatmulDescInit_internal, &plan->operation, sizeof plan->operation, CUBLAS_COMPUTE_32F,
       CUDA_R_32F);
  set(CUBLASLT_MATMUL_DESC_TRANSA, gemm.form.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, gemm.form.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (!bias) return;
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
}

// Partial sums stay in f32, as those of the other kernels do.
static void select_algorithm(CublasLt *plan) {
  cublasLtMatmulPreferenceOpaque_t wishes;
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    CALL(cublasLtMatmulPreferenceSetAttribute, &wishes, attribute, &value, sizeof value);
  };
  CALL(cublasLtMatmulPreferenceInit_internal, &wishes, sizeof wishes);
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{CUBLAS_WORKSPACE_BYTES});
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  int found = 0;
  CALL(cublasLtMatmulAlgoGetHeuristic, plan->handle, &plan->operation, &plan->b, &plan->a, &plan->out,
       &plan->out, &wishes, 1, &plan->choice, &found);
  if (plan->status == CUBLAS_STATUS_SUCCESS && found == 0) plan->status = CUBLAS_STATUS_NOT_SUPPORTED;
}

CublasLt *cublaslt_plan(const Gemm &gemm, const void *bias, void *workspace, Error *error) {
  void *library = open_cublas_library("cublasLt");
  void *matmul = library ? dlsym(library, "cublasLtMatmul") : nullptr;
  if (!matmul) {
    error_set(error, ERROR_UNSUPPORTED, "cannot load libcublasLt.so.%d; put its folder on LD_LIBRARY_PATH",
              CUBLAS_VER_MAJOR);
    return nullptr;
  }
  auto *plan = static_cast<CublasLt *>(allocate(1, sizeof(CublasLt), error));
  if (!plan) return nullptr;
  plan->library = library;
  plan->workspace = workspace;
  plan->matmul = reinterpret_cast<decltype(plan->matmul)>(matmul);
  CALL(cublasLtCreate, &plan->handle);
  describe(plan, gemm, bias);
  select_algorithm(plan);
  if (plan->status == CUBLAS_STATUS_SUCCESS) return plan;
  error_set(error, ERROR_UNSUPPORTED, "cuBLASLt has no plan for this product (status %d)", plan->status);
  cublaslt_close(plan);
  return nullptr;
}

void cublaslt_gemm(Stream &stream, CublasLt &plan, const Gemm &gemm) {
  const cublasStatus_t status =
      plan.matmul(plan.handle, &plan.operation, &gemm.form.alpha, gemm.b, &plan.b, gemm.a, &plan.a,
                  &gemm.form.beta, gemm.c ? gemm.c : gemm.out, &plan.out, gemm.out, &plan.out,
                  &plan.choice.algo, plan.workspace, CUBLAS_WORKSPACE_BYTES, stream.handle);
  if (status != CUBLAS_STATUS_SUCCESS) stream.note(cudaErrorLaunchFailure);
  stream.follows_kernel = false;
  stream.launches++;
}

void cublaslt_close(CublasLt *plan) {
  if (!plan) return;
  plan->status = CUBLAS_STATUS_SUCCESS;
  if (plan->handle) CALL(cublasLtDestroy, plan->handle);
  free(plan);
}
