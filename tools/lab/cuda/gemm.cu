// A general GEMM, around the engine's kernels or without them. Alpha and a fused bias are the constants of
// the engine's epilogue. Another layout, a ragged depth or a beta costs a pass before or after it.
#include <algorithm>
#include <cstdlib>

#include "tools/lab/cuda/lab.cuh"

static_assert(GEMM_B_PADDING % WEIGHT_ROW_PADDING == 0);

// One thread an output, with a warp along a row, so that it reads a B of [k, n] in whole lines.
template <typename T>
__global__ void naive_kernel(const Gemm op, const T *bias) {
  pdl_launch_dependents();
  pdl_wait();
  const unsigned across = blocks_of(op.n, 32);
  const int row = blockIdx.x / across * (LAB_THREADS / 32) + threadIdx.x / 32;
  const int column = blockIdx.x % across * 32 + threadIdx.x % 32, at = row * unsigned(op.n) + column;
  if (row >= op.m || column >= op.n) return;
  const T *a = static_cast<const T *>(op.a) + (op.form.transpose_a ? row : row * op.k);
  const T *b = static_cast<const T *>(op.b) + (op.form.transpose_b ? column * op.k : column);
  const int a_step = op.form.transpose_a ? op.m : 1, b_step = op.form.transpose_b ? 1 : op.n;
  float sum = 0;
#pragma unroll 8
  for (int i = 0; i < op.k; i++) sum += static_cast<float>(a[i * a_step]) * static_cast<float>(b[i * b_step]);
  sum *= op.form.alpha;
  if (op.c) sum += op.form.beta * static_cast<float>(static_cast<const T *>(op.c)[at]);
  if (bias) sum += static_cast<float>(bias[column]);
  static_cast<T *>(op.out)[at] = static_cast<T>(sum);
}

constexpr int REPACK_TILE = 64;

template <typename Bits>
__global__ void repack_kernel(const Repacking op) {
  __shared__ Bits tile[REPACK_TILE][REPACK_TILE + 4 / sizeof(Bits)];  // padded against bank conflicts
  pdl_launch_dependents();
  pdl_wait();
  const int across = blocks_of(op.stride, REPACK_TILE), x = threadIdx.x % REPACK_TILE;
  const int top = blockIdx.x / across * REPACK_TILE, left = blockIdx.x % across * REPACK_TILE;
  constexpr int APART = LAB_THREADS / REPACK_TILE;
  UNROLL
  for (int i = 0; i < REPACK_TILE; i += APART) {
    const int y = i + threadIdx.x / REPACK_TILE;
    const int row = top + (op.transposes ? x : y), column = left + (op.transposes ? y : x);
    const size_t at = op.transposes ? size_t(column) * op.rows + row : size_t(row) * op.columns + column;
    tile[row - top][column - left] =
        row < op.rows && column < op.columns ? static_cast<const Bits *>(op.in)[at] : 0;
  }
  __syncthreads();
  UNROLL
  for (int i = 0; i < REPACK_TILE; i += APART) {
    const int y = i + threadIdx.x / REPACK_TILE;
    if (top + y < op.rows && left + x < op.stride)
      static_cast<Bits *>(op.out)[size_t(top + y) * op.stride + left + x] = tile[y][x];
  }
}

void repack(Stream &stream, DType type, const Repacking &op) {
  const dim3 blocks(ceil_div(op.rows, REPACK_TILE) * ceil_div(op.stride, REPACK_TILE));
  launch(stream, type == DTYPE_F32 ? repack_kernel<uint32_t> : repack_kernel<uint16_t>, {blocks, LAB_THREADS},
         op);
}

// out = products + beta * c + bias, for the terms that are not NULL.
struct Combination {
  void *out;
  const float *products;
  const void *c, *bias;
  float beta;
  unsigned count, columns, stride;  // values of out; the lengths of its rows and of the products'
};

template <typename T, int N>
__global__ void combine_kernel(const Combination op) {
  pdl_launch_dependents();
  pdl_wait();
  const unsigned at = (blockIdx.x * LAB_THREADS + threadIdx.x) * N, column = at % op.columns;
  if (at >= op.count) return;
  float sums[N] = {}, c[N] = {}, bias[N] = {};
  if (op.products) load_floats<N>(sums, op.products + size_t(at / op.columns) * op.stride + column);
  if (op.c) load_floats<N>(c, static_cast<const T *>(op.c) + at);
  if (op.bias) load_floats<N>(bias, static_cast<const T *>(op.bias) + column);
  UNROLL
  for (int i = 0; i < N; i++) sums[i] += op.beta * c[i] + bias[i];
  store_floats<N>(static_cast<T *>(op.out) + at, sums);
}

static void combine(Stream &stream, const GemmPlan &plan, const float *products, const void *c, float beta,
                    const void *bias) {
  const Gemm &gemm = plan.gemm;
  const int count = gemm.m * gemm.n, run = gemm.n % 8 == 0 ? 8 : 1;
  const Combination op = {
      gemm.out, products, c, bias, beta, unsigned(count), unsigned(gemm.n), unsigned(plan.op.stride)};
  with_float_type(gemm.type, [&](auto value) {
    using T = decltype(value);
    launch(stream, run == 8 ? combine_kernel<T, 8> : combine_kernel<T, 1>,
           {dim3(ceil_div(count, LAB_THREADS * run)), LAB_THREADS}, op);
  });
}

// Zeroed memory that counts as the GEMM's own. After a failure it gives NULL.
struct Scratch {
  CudaKernels &kernels;
  Error *error;
  bool failed = false;

  void *take(size_t count, size_t item_bytes, const void *contents = nullptr) {
    const size_t bytes = count * item_bytes;
    void *memory = failed ? nullptr : kernels.allocations.add(bytes, false, "a product's scratch", error);
    failed = !memory || (contents && !kernels.copy(&kernels, memory, contents, bytes, error));
    kernels.scratch_bytes += bytes;
    return memory;
  }

  // `fill` writes the zeroed items on the host.
  template <typename Fill>
  void *take_filled(size_t count, size_t item_bytes, Fill fill) {
    void *host = failed ? nullptr : allocate(count, item_bytes, error);
    if (!host) {
      failed = true;
      return nullptr;
    }
    fill(host);
    void *memory = take(count, item_bytes, host);
    free(host);
    return memory;
  }
};

static void plan_engine_gemm(GemmPlan &plan, const Gpu &gpu, Scratch &scratch) {
  const Gemm &gemm = plan.gemm;
  const size_t bytes = dtype_bytes(gemm.type), m = gemm.m;
  const bool tensor_cores = gemm.kernel == LAB_GEMM_TENSOR_CORE;
  GemmOp &op = plan.op;
  op.type = op.weight_type = gemm.type;
  op.m = gemm.m;
  op.n = gemm.n;
  op.k = tensor_cores ? round_up(gemm.k, TILE_K) : gemm.k;
  if (gemm.form.transpose_a || op.k != gemm.k) plan.packed_a = scratch.take(m * op.k, bytes);
  if (!gemm.form.transpose_b || op.k != gemm.k)
    plan.packed_b = scratch.take(size_t(round_up(gemm.n, WEIGHT_ROW_PADDING)) * op.k, bytes);
  op.input = plan.packed_a ? plan.packed_a : gemm.a;
  op.weight = plan.packed_b ? plan.packed_b : gemm.b;

  const bool direct = !gemm.c && (!tensor_cores || gemm.n % 8 == 0);
  op.stride = direct ? gemm.n : round_up(gemm.n, 64);
  if (!direct) plan.products = static_cast<float *>(scratch.take(m * op.stride, sizeof(float)));
  op.out = direct ? gemm.out : plan.products;
  op.epilogue = direct && gemm.type != DTYPE_F32 ? EPILOGUE_APPEND : EPILOGUE_STORE;  // of no keys or values
  op.cache = {nullptr, 1, TILE_K};
  op.step.places = static_cast<int *>(scratch.take(m, sizeof(int)));
  op.sink = static_cast<uint32_t *>(scratch.take(1, sizeof(uint32_t)));
  op.constants =
      static_cast<Column *>(scratch.take_filled(gemm.n + COLUMN_PADDING, sizeof(Column), [&](void *host) {
        Column *columns = static_cast<Column *>(host);
        for (int i = 0; i < gemm.n; i++) {
          columns[i].scale = gemm.form.alpha;
          columns[i].bias = gemm.form.bias == BIAS_FUSED ? gemm.bias[i] : 0;
        }
      }));

  GemmProblem problem = {};
  problem.type = problem.format.type = gemm.type;
  problem.m = op.m;
  problem.n = op.n;
  problem.k = op.k;
  problem.aligned = true;
  plan.choice.kernel = GemmAlgorithm::TILED;
  if (tensor_cores) plan.choice = select_gemm(gpu, GEMM_TENSOR_CORE, problem);
}

static const void *fused_bias(const GemmPlan &plan) {
  return plan.gemm.form.bias == BIAS_FUSED ? plan.bias : nullptr;
}

const char *plan_gemm(LabKernels *kernels, const Gemm *gemm, Error *error) {
  CudaKernels &self = *static_cast<CudaKernels *>(kernels);
  GemmPlan &plan = self.plan;
  plan.gemm = *gemm;
  if (gemm->kernel == LAB_GEMM_TENSOR_CORE && (gemm->type == DTYPE_F32 || self.stream.gpu.capability < 80)) {
    error_set(error, ERROR_UNSUPPORTED,
              "the Tensor-Core kernels need f16 or bf16, and compute capability 8.0");
    return nullptr;
  }
  Scratch scratch = {self, error};
  if (gemm->form.bias != BIAS_NONE) {
    plan.bias = scratch.take_filled(gemm->n, dtype_bytes(gemm->type), [&](void *host) {
      dtype_from_f32(host, gemm->type, gemm->bias, gemm->n);
    });
  }
  const char *name = "a thread for each output";
  if (gemm->kernel == LAB_GEMM_CUBLASLT) {
    void *workspace = scratch.take(CUBLAS_WORKSPACE_BYTES, 1);
    plan.cublas = workspace ? cublaslt_plan(*gemm, fused_bias(plan), workspace, error) : nullptr;
    name = plan.cublas ? "cuBLASLt" : nullptr;
  } else if (gemm->kernel != LAB_GEMM_NAIVE) {
    plan_engine_gemm(plan, self.stream.gpu, scratch);
    name = gemm_kernel_name(plan.choice.kernel);
  }
  return scratch.failed ? nullptr : name;
}

static void gemm_as_the_engine(Stream &stream, const GemmPlan &plan) {
  const Gemm &gemm = plan.gemm;
  const GemmOp &op = plan.op;
  if (plan.packed_a)
    repack(stream, op.type, {plan.packed_a, gemm.a, gemm.m, gemm.k, op.k, gemm.form.transpose_a});
  if (plan.packed_b) {
    repack(stream, op.type, {plan.packed_b, gemm.b, gemm.n, gemm.k, op.k, !gemm.form.transpose_b});
    stream.follows_kernel = false;  // a GEMM may read its weights before it waits
  }
  launch_gemm(stream, op, plan.choice);
  if (plan.products) combine(stream, plan, plan.products, gemm.c, gemm.form.beta, nullptr);
}

void run_planned_gemm(CudaKernels &kernels) {
  const GemmPlan &plan = kernels.plan;
  const Gemm &gemm = plan.gemm;
  if (gemm.kernel == LAB_GEMM_NAIVE) {
    const Grid grid = {dim3(ceil_div(gemm.m, LAB_THREADS / 32) * ceil_div(gemm.n, 32)), LAB_THREADS};
    with_float_type(gemm.type, [&](auto value) {
      using T = decltype(value);
      launch(kernels.stream, naive_kernel<T>, grid, gemm, static_cast<const T *>(fused_bias(plan)));
    });
  } else if (gemm.kernel == LAB_GEMM_CUBLASLT) {
    cublaslt_gemm(kernels.stream, *plan.cublas, gemm);
  } else {
    gemm_as_the_engine(kernels.stream, plan);
  }
  if (gemm.form.bias == BIAS_SEPARATE) combine(kernels.stream, plan, nullptr, gemm.out, 1, plan.bias);
}
