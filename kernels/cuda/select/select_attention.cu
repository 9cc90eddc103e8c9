// The attention kernel and launch shape for a step.
#include "kernels/cuda/select/candidates.cuh"

static bool takes_tensor_cores(const Gpu &gpu, const AttentionProblem &problem) {
  return gpu.capability >= 80 && problem.type != DTYPE_F32 && problem.head_size % 8 == 0 &&
         problem.head_size <= MAX_FLASH_HEAD_SIZE;
}

static bool has_wide_heads(const AttentionProblem &problem) { return problem.head_size > 128; }

// The decode kernel and the one with wgmma have too few registers for wide heads, and read only 16 bits.
static bool has_fastest_kernels(const AttentionProblem &problem) {
  return !has_wide_heads(problem) && !problem.quantized;
}

static int most_grouped_warps(const Gpu &gpu, int head_size) {
  return min_int(max_grouped_threads(head_size) / 32,
                 static_cast<int>(gpu.shared_bytes / grouped_warp_bytes(head_size)));
}

AttentionLaunch select_grouped(const Gpu &gpu, const AttentionProblem &problem) {
  const int blocks =
      problem.rows * problem.kv_heads * blocks_of(problem.heads / problem.kv_heads, MAX_GROUPED_HEADS);
  // Blocks are as large as lets all of them run at once. Single warps must be many to keep memory busy, and
  // would be slow on a long context. Few blocks split the context too: finely where this kernel serves small
  // batches as well.
  const int fill = gpu.multiprocessors, most_warps = most_grouped_warps(gpu, problem.head_size);
  const int sharing = blocks_of(blocks, fill);
  const int fewest_warps = problem.longest > LONG_CONTEXT ? 4 : 4 * sharing < 3 * most_warps ? 2 : 1;
  const int warps = max_int(most_warps / sharing, fewest_warps);
  const int split_tokens =
      has_fastest_kernels(problem) ? 2 * decode_attention_tokens(problem.head_size) : 16 * most_warps;
  const int splits = max_int(min_int(fill / blocks, blocks_of(problem.longest, split_tokens)), 1);
  return {AttentionKernel::GROUPED, 0, 32 * warps, splits};
}

AttentionLaunch select_attention(const Gpu &gpu, const AttentionProblem &problem) {
  const int vectors = problem.rows * problem.heads, fill = gpu.multiprocessors;
  const bool tensor_cores = takes_tensor_cores(gpu, problem);
  if (tensor_cores && problem.rows > problem.sequences) {
    if (!gpu.hopper || !has_fastest_kernels(problem)) return {AttentionKernel::MMA, 64, 0, 0};
    const bool large_tiles_fill = problem.rows / problem.sequences > 64 && vectors / 128 >= fill;
    return {AttentionKernel::HOPPER, large_tiles_fill ? 128 : 64, 0, 0};
  }
  // Idle blocks would hold up the launch of later kernels, so there are no more than the context needs.
  const int runs =
      problem.kv_heads * decode_attention_runs(problem.heads / problem.kv_heads, problem.head_size);
  const bool may_prefetch = tensor_cores && has_fastest_kernels(problem);
  const int blocks = may_prefetch ? problem.rows * runs : vectors;
  const int splits = max_int(
      min_int(fill / blocks, blocks_of(problem.longest, decode_attention_tokens(problem.head_size))), 1);
  // The kernel of least latency reads the cache once for each run of heads, which shows in long contexts.
  const bool rereads = runs > problem.kv_heads && problem.longest > LONG_CONTEXT;
  if (may_prefetch && blocks <= fill && !rereads)
    return {AttentionKernel::DECODE, 0, DECODE_ATTENTION_THREADS, splits};
  // Only three of the largest blocks that go by row fit a multiprocessor, and a few more would wait their
  // turn.
  const bool few = vectors <= 5 * fill, overflows = gpu.hopper && few && vectors > 3 * fill;
  if (tensor_cores && (problem.heads > problem.kv_heads || problem.quantized || overflows))
    return select_grouped(gpu, problem);
  return {AttentionKernel::ROWS, 0,
          few || has_wide_heads(problem) ? ROW_ATTENTION_THREADS : ROW_ATTENTION_THREADS / 2, splits};
}

// The flash kernels for prompts agree in every bit, and flash_singles.cu decodes with their arithmetic.
AttentionLaunch select_deterministic_attention(const Gpu &gpu, const AttentionProblem &problem, bool fused) {
  if (!fused || !takes_tensor_cores(gpu, problem))
    return {AttentionKernel::ROWS, 0, ROW_ATTENTION_THREADS, 1};
  if (problem.rows > problem.sequences) return select_attention(gpu, problem);
  return {AttentionKernel::MMA_SINGLES, 0, 0, 1};
}

int attention_candidates(const Gpu &gpu, const AttentionProblem &problem, AttentionLaunch *out) {
  const AttentionLaunch usual = select_attention(gpu, problem);
  int count = 0;
  if (usual.tile_rows > 0) {
    out[count++] = {AttentionKernel::MMA, 64, 0, 0};
    for (int rows = 64; gpu.hopper && has_fastest_kernels(problem) && rows <= 128; rows *= 2)
      out[count++] = {AttentionKernel::HOPPER, rows, 0, 0};
    return count;
  }
  if (takes_tensor_cores(gpu, problem) && has_fastest_kernels(problem))
    out[count++] = {AttentionKernel::DECODE, 0, DECODE_ATTENTION_THREADS, usual.splits};
  for (int warps = 1; takes_tensor_cores(gpu, problem) && warps <= most_grouped_warps(gpu, problem.head_size);
       warps++)
    out[count++] = {AttentionKernel::GROUPED, 0, 32 * warps, usual.splits};
  for (int threads = 32; threads <= ROW_ATTENTION_THREADS; threads *= 2) {
    if (threads >= problem.head_size) out[count++] = {AttentionKernel::ROWS, 0, threads, usual.splits};
  }
  return count;
}

const char *attention_kernel_name(AttentionKernel kernel) {
  static const char *const names[] = {
      "flash, by row", "flash decode, mma",         "flash, mma",
      "flash, wgmma",  "flash decode, grouped mma", "flash decode, mma tiles"};
  return names[static_cast<int>(kernel)];
}
