#include "tools/lab/ops/ops.h"

#include <string.h>

#include "tools/lab/ops/probe.h"

// clang-format off
static const Op ops[] = {
    {"attention", {"batch", "length", "heads", "head_size"}, "1x128x4x64,1x512x4x64,1x512x2x128",
     {"materialised", "flash"}, .measure = measure_attention},
    {"decode-attention", {"batch", "length", "heads", "head_size"}, "1x1024x12x64",
     {"materialised", "flash"}, .measure = measure_decode_attention},
    {"norm-gelu", {"rows", "width"}, "512x768", {"separate", "fused"}, .measure = measure_norm_gelu},
    {"norm-gemm-gelu", {"m", "n", "k"}, "128x1024x256", {"cublas", "separate", "fused", "in-model"},
     .measure = measure_norm_gemm_gelu, .gpu_only = 1U << 0 | 1U << 3, .takes_int8 = true},
    {"gemm-add", {"m", "n", "k"}, "1x768x768,128x256x1024", {"cublas", "separate", "fused"},
     .measure = measure_gemm_add, .gpu_only = 1U << 0, .takes_int8 = true},
    {"gemm", {"m", "n", "k"}, "256x256x256", {"naive", "tiled", "tensor-core", "cublaslt"},
     .measure = measure_gemm, .standard = LAB_GEMM_CUBLASLT,
     .gpu_only = 1U << LAB_GEMM_TENSOR_CORE | 1U << LAB_GEMM_CUBLASLT},
    {"norm", {"rows", "width"}, "512x768", {"engine"}, .measure = measure_norm},
    {"softmax", {"batch", "length", "heads"}, "1x512x4", {"engine"}, .measure = measure_softmax},
    {"gelu", {"rows", "width"}, "512x768", {"erf", "tanh", "sigmoid"}, .measure = measure_gelu},
    {"sum", {"count"}, "1000000", {"lab"}, .measure = measure_sum},
    {"add", {"count"}, "1000000", {"lab"}, .measure = measure_add},
    {"conv-norm-relu", {"batch", "channels", "height", "width", "filter"}, "2x32x56x56x3",
     {"separate", "fused"}, .measure = measure_convolution},
};
// clang-format on

const char *const layout_names[] = {"nn", "nt", "tn", "tt", NULL};
const char *const bias_names[] = {"none", "fused", "separate", NULL};

bool type_parse(DType *type, const char *name) {
  for (DType named = DTYPE_F32; named < DTYPE_I8; named++)
    if (strcmp(name, dtype_name(named)) == 0) *type = named;
  return *type < DTYPE_I8 && strcmp(name, dtype_name(*type)) == 0;
}

const Op *op_at(size_t index) { return index < COUNT_OF(ops) ? &ops[index] : NULL; }

const Op *op_named(const char *name) {
  for (const Op *op = ops; op < ops + COUNT_OF(ops); op++)
    if (strcmp(op->name, name) == 0) return op;
  return NULL;
}

int op_variant(const Op *op, const char *name) {
  for (int i = 0; op->variants[i]; i++)
    if (strcmp(op->variants[i], name) == 0) return i;
  return -1;
}

bool op_measure(Measurement *out, const Lab *lab, const Trial *trial, Error *error) {
  *out = (Measurement){.dtype = trial->dtype};
  if ((trial->op->gpu_only >> trial->variant & 1) && !lab->backend->is_gpu)
    return FAIL(error, ERROR_UNSUPPORTED, "it needs a GPU");
  Probe probe = {.lab = lab, .trial = trial, .out = out, .error = error};
  const bool measured = trial->op->measure(&probe);
  probe_close(&probe);
  if (measured) return true;
  free(out->output);
  *out = (Measurement){.dtype = out->dtype};
  return false;
}
