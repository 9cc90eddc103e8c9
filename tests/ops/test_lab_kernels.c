// Every variant of every op of the lab at awkward sizes: on the CPU, on a GPU, or in the emulator.
// Arguments: device=cpu|cuda op=NAME dtype=f32|f16|bf16
#include <stdlib.h>

#include "engine/base/memory.h"
#include "tests/ops/arguments.h"
#include "tools/lab/ops/ops.h"

static const struct {
  const char *op;
  int sizes[MAX_SIZES];
} cases[] = {
    {"attention", {2, 70, 2, 32}},
    {"decode-attention", {3, 130, 2, 20}},
    {"softmax", {2, 37, 3}},
    {"norm", {9, 50}},
    {"gelu", {9, 51}},
    {"norm-gemm-gelu", {9, 72, 64}},
    {"norm-gemm-gelu", {70, 40, 128}},
    {"gemm-add", {3, 50, 72}},
    {"norm-gelu", {1, 1}},
    {"norm-gelu", {9, 768}},
    {"norm-gelu", {5, 1320}},  // wider than a warp's registers
    {"norm-gelu", {6, 203}},
    {"sum", {1}},
    {"sum", {2048}},
    {"sum", {40003}},
    {"add", {1}},
    {"add", {4093}},
    {"conv-norm-relu", {2, 3, 19, 13, 3}},
    {"conv-norm-relu", {1, 5, 2, 3, 5}},  // the filter is larger than the image
    {"conv-norm-relu", {3, 7, 1, 1, 1}},
    {"gemm", {1, 1, 1}},
    {"gemm", {5, 40, 64}},
    {"gemm", {19, 37, 70}},
    {"gemm", {70, 72, 128}},
    {"gemm", {67, 35, 3}},
};

static const GemmForm forms[] = {
    {false, true, 1, 0, BIAS_NONE},      {false, false, -0.5F, 0, BIAS_FUSED},
    {true, false, 2, 0.25F, BIAS_FUSED}, {true, true, 1, -1, BIAS_SEPARATE},
    {false, true, 0, 0, BIAS_SEPARATE},
};

typedef struct {
  int right, wrong, unsupported;
} Tally;

// cuBLAS may be missing, and nothing else that the device can run.
static bool may_be_missing(const Lab *lab, const Trial *trial) {
  const char *variant = trial->op->variants[trial->variant];
  if (!lab->backend->is_gpu) return trial->op->gpu_only >> trial->variant & 1;
  if (strcmp(variant, "flash") == 0) return trial->sizes[3] % 8 != 0;
  return strstr(variant, "cublas") || (strcmp(variant, "tensor-core") == 0 && trial->dtype == DTYPE_F32);
}

static void run_trial(Tally *tally, const Lab *lab, const Trial *trial, size_t form) {
  Measurement result;
  Error error;
  const bool ran = op_measure(&result, lab, trial, &error);
  free(result.output);
  if (ran && !*result.wrong && result.checked > 0) {
    tally->right++;
  } else if (!ran && error.kind == ERROR_UNSUPPORTED && may_be_missing(lab, trial)) {
    tally->unsupported++;
  } else {
    tally->wrong++;
    printf("FAILED %s %s, %dx%dx%d, %s, form %zu: %s\n", trial->op->name, trial->op->variants[trial->variant],
           trial->sizes[0], trial->sizes[1], trial->sizes[2], dtype_name(trial->dtype), form,
           ran ? result.wrong : error.message);
  }
}

static void run_variants(Tally *tally, const Lab *lab, Trial trial) {
  const size_t form_count = trial.op == op_named("gemm") ? COUNT_OF(forms) : trial.op->takes_int8 ? 2 : 1;
  for (size_t form = 0; form < form_count; form++) {
    trial.gemm = forms[form];
    trial.int8 = form == 1;
    for (trial.variant = 0; trial.op->variants[trial.variant]; trial.variant++)
      run_trial(tally, lab, &trial, form);
  }
}

int main(int argc, char **argv) {
  (void)argc;
  Lab lab;
  Error error;
  if (!lab_open(&lab, op_argument(argv, "device", "cpu"), 2, NULL, &error)) {
    printf("SKIPPED: %s\n", error.message);
    lab_close(&lab);
    return 77;
  }
  Tally tally = {0};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Trial trial = {op_named(cases[i].op), .overlap = true};
    memcpy(trial.sizes, cases[i].sizes, sizeof trial.sizes);
    for (trial.dtype = DTYPE_F32; trial.dtype < DTYPE_I8; trial.dtype++) {
      if (op_selected(argv, "op", cases[i].op) && op_selected(argv, "dtype", dtype_name(trial.dtype)))
        run_variants(&tally, &lab, trial);
    }
  }
  printf("%s: %d right, %d wrong, %d that it cannot run\n", lab.backend->name, tally.right, tally.wrong,
         tally.unsupported);
  lab_close(&lab);
  return tally.wrong > 0 || tally.right == 0;
}
