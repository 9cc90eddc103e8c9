// The residual's rows between two GEMMs, where no epilogue can do the work: adding a normed branch, and
// leaving a late norm its input, with the very statistics that the streaming GEMM would leave. One block a
// row, whose size follows the width alone.
#include "kernels/cuda/launchers.cuh"

// A thread's four elements of a vector in each pass over it. They are zeros past its end, or if it is NULL.
struct Elements {
  using Four = Pack<float, 4>;

  const float *vector;
  int width;
  Four first = load(0);

  __device__ static int start(int pass) { return 4 * (pass * blockDim.x + threadIdx.x); }
  __device__ Four load(int pass) const {
    Four four;
    UNROLL
    for (int i = 0; i < 4; i++) four.at[i] = vector && start(pass) + i < width ? vector[start(pass) + i] : 0;
    return four;
  }
  __device__ Four operator[](int pass) const { return pass == 0 ? first : load(pass); }
};

template <typename T>
__global__ void residual_kernel(const ResidualRows op, const int passes) {
  pdl_launch_dependents();
  const size_t first = size_t(blockIdx.x) * op.width;
  float *row = op.residual + (op.gather ? size_t(op.gather[blockIdx.x].row) * op.width : first);
  const Elements gains = {op.norm.gain, op.width}, biases = {op.norm.bias, op.width},
                 next_gains = {op.next_gain, op.width};
  EarlyLoads early;
  early.hold(row, gains.first, biases.first, next_gains.first);
  early.finish(op.sink);
  pdl_wait();

  const Elements residuals = {row, op.width}, branches = {op.branch ? op.branch + first : nullptr, op.width};
  const auto mean_of = [&](auto term) {
    float sum = 0;
#pragma unroll 1
    for (int pass = 0; pass < passes; pass++) {
      const Elements::Four branch = branches[pass];
      UNROLL
      for (int i = 0; i < 4; i++) sum += Elements::start(pass) + i < op.width ? term(branch.at[i]) : 0;
    }
    return reduce_block(sum) * fast_reciprocal(op.width);
  };
  const float mean = !op.branch || op.norm.rms ? 0 : mean_of([](float x) { return x; });
  const float inverse_deviation =
      op.branch ? rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + op.norm.epsilon) : 0;
#pragma unroll 1
  for (int pass = 0; pass < passes; pass++) {
    const int start = Elements::start(pass), part = start / STREAMING_COLUMNS, lane = threadIdx.x % 32;
    const Elements::Four branch = branches[pass], gain = gains[pass], bias = biases[pass],
                         next_gain = next_gains[pass];
    Elements::Four x = residuals[pass];
    UNROLL
    for (int i = 0; i < 4; i++) {
      x.at[i] += (branch.at[i] - mean) * inverse_deviation * gain.at[i] + bias.at[i];
      if (start + i >= op.width) continue;
      if (op.next_gain)
        static_cast<T *>(op.next.values)[first + start + i] = static_cast<T>(x.at[i] * next_gain.at[i]);
      if (op.branch) row[start + i] = x.at[i];
    }
    const float total = part_of_statistics(x.at, true);
    if (op.next_gain && lane < 2 && part < op.next.parts)
      reinterpret_cast<float *>(op.next.sums + size_t(blockIdx.x) * op.next.parts + part)[lane] = total;
  }
}

void finish_residual(Stream &stream, const ResidualRows &op) {
  const int threads = min_int(32 * residual_parts(op.width), 1024);
  with_float_type(op.type, [&](auto value) {
    launch(stream, residual_kernel<decltype(value)>, {dim3(op.rows), threads}, op,
           blocks_of(op.width, 4 * threads));
  });
}
