// Token and position embeddings. One block a row.
#include "kernels/cuda/launchers.cuh"

template <typename T, typename W>
__global__ void embed_kernel(const Embed op) {
  pdl_launch_dependents();
  pdl_wait();
  const int width = op.table.columns;
  const StepRow row = op.step.rows[blockIdx.x];
  const int token = row.token == TOKEN_SAMPLED ? op.sampled[row.slot] : row.token;
  const int place = op.step.places[blockIdx.x];
  const W *stored = static_cast<const W *>(op.table.data) + size_t(token) * width;
  const float scale = op.table.scales ? op.table.scales[token] : 1;
  float sum = 0, squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    float x = static_cast<float>(stored[i]) * scale;
    if (op.level.scale) x = x * op.level.scale[i] + op.level.mean[i];
    if (op.positions) x += op.positions[size_t(row.position) * width + i];
    const size_t at = size_t(blockIdx.x) * width + i;
    if (op.next_gain) static_cast<T *>(op.next.values)[at] = static_cast<T>(x * op.next_gain[i]);
    op.residual[at] = x;
    sum += x;
    squares += x * x;
  }
  if (threadIdx.x == 0) op.page_tokens[place] = token;
  if (!op.next_gain) return;
  const float2 total = make_float2(reduce_block(sum), reduce_block(squares));
  if (threadIdx.x == 0) op.next.sums[blockIdx.x] = total;
}

// A few rows want each element's loads in flight at once; many rows want many blocks on a multiprocessor.
int embed_threads(int width, int rows) { return rows > 256 ? 128 : min_int(round_up(width, 32), 1024); }

void embed(Stream &stream, const Embed &op, int threads) {
  const int rows = op.step.shape.rows;
  if (threads == 0) threads = embed_threads(op.table.columns, rows);
  with_float_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_weight_type<T>(op.table.format.type, [&](auto weight) {
      launch(stream, embed_kernel<T, decltype(weight)>, {dim3(rows), threads}, op);
    });
  });
}
