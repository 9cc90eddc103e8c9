// The streaming GEMM (streaming.cuh) for sm_80 and later: cp.async fills the ring and mma.sync reads it.
// Partials meet in global memory, where the last of a tile's splits to arrive adds them up. It can gather its
// rows.
#include <algorithm>

#include "kernels/cuda/gemm/streaming.cuh"

// A stage is the weights, then each of its steps' inputs.
template <typename W, int M>
struct MmaRing {
  static constexpr int INPUT_BYTES = M * TILE_ROW_BYTES,
                       STAGE_BYTES = WEIGHT_STAGE_BYTES<W> + STAGE_STEPS<W> * INPUT_BYTES;
  static constexpr int STAGES = std::min<int>((99 * 1024 - sizeof(EpilogueFacts<M>)) / STAGE_BYTES, 4);
  static constexpr int BYTES = STAGES * STAGE_BYTES;
  static constexpr size_t SHARED_BYTES = BYTES + sizeof(EpilogueFacts<M>);
  static constexpr int PARTIAL_FLOATS = M * STREAMING_COLUMNS;
};

// With SERIAL, one block runs all of a tile's `serial_splits` in turn, which needs no memory for partials.
template <typename T, typename W, int M, bool SERIAL>
__global__ void __launch_bounds__(STREAMING_THREADS)
    streaming_mma_kernel(const __grid_constant__ GemmOp op, const int serial_splits) {
#if BUILT_CAPABILITY >= 80
  using Ring = MmaRing<W, M>;
  constexpr int LINES = STREAMING_THREADS / 8;  // of 128 bytes, that the block copies at once
  pdl_launch_dependents();
  const StreamingBlock<W, M> block(op);
  const auto stage_at = [&](int stage) {
    return dynamic_shared() + stage % Ring::STAGES * Ring::STAGE_BYTES;
  };
  auto &facts = *reinterpret_cast<EpilogueFacts<M> *>(dynamic_shared() + Ring::BYTES);
  const StreamingEpilogue<T, M> epilogue = {op, facts, block.first_row, block.rows, block.first_column};
  const int line = threadIdx.x / 8, piece = threadIdx.x % 8;

  const auto copy_weights = [&](int stage) {
    if constexpr (IS_INT4<W>) {
      const char *from = reinterpret_cast<const char *>(block.int4_stage(op, stage));
      for (int at = threadIdx.x * 16; at < WEIGHT_STAGE_BYTES<W>; at += STREAMING_THREADS * 16)
        copy_async(stage_at(stage) + at, from + at, true);
    } else {
      const int at = block.k_at(stage * STAGE_STEPS<W>) + piece * 16 / sizeof(W);
      UNROLL
      for (int i = 0; i < STREAMING_COLUMNS; i += LINES) {
        const size_t column = min(block.first_column + i + line, op.n - 1);
        copy_async(stage_at(stage) + swizzled(i + line, piece),
                   static_cast<const W *>(op.weight) + column * op.k + (at < op.k ? at : 0), at < op.k);
      }
    }
  };
  const T *inputs[blocks_of(M, LINES)];
  UNROLL
  for (int i = 0; i < M; i += LINES) {
    const size_t row = op.input_row(block.first_row + min(i + line, block.rows - 1));
    inputs[i / LINES] = static_cast<const T *>(op.input) + row * op.k + piece * 8;
  }
  const auto copy_inputs = [&](int stage) {
    UNROLL
    for (int step = 0; step < STAGE_STEPS<W>; step++) {
      const int at = block.k_at(stage * STAGE_STEPS<W> + step);
      char *tile = stage_at(stage) + WEIGHT_STAGE_BYTES<W> + step * Ring::INPUT_BYTES;
      UNROLL
      for (int i = 0; i < M; i += LINES) {
        if (i + line < M)
          copy_async(tile + swizzled(i + line, piece), inputs[i / LINES] + (at < op.k ? at : 0), at < op.k);
      }
    }
  };

  // One group of copies for each stage. The first also holds all that was asked for before the wait.
  for (int stage = 0; stage < min(Ring::STAGES - 1, block.stages); stage++) copy_weights(stage);
  const bool fetches = threadIdx.x / 32 == STREAMING_WARPS - 1;
  if (fetches) epilogue.fetch_constants();
  pdl_wait();
  for (int stage = 0; stage < Ring::STAGES - 1; stage++) {
    if (stage < block.stages) copy_inputs(stage);
    commit_copies();
  }
  if (fetches) epilogue.fetch_rows();
  typename StreamingEpilogue<T, M>::Values residual;
  epilogue.load_residual(residual);

  float sums[M / 2] = {}, finished_splits[SERIAL ? M / 2 : 1] = {};
  int split_in_hand = 0;
  for (int stage = 0; stage < block.stages; stage++) {
    wait_for_copies<Ring::STAGES - 2>();
    __syncthreads();
    if (const int ahead = stage + Ring::STAGES - 1; ahead < block.stages) {
      copy_weights(ahead);
      copy_inputs(ahead);
    }
    commit_copies();
    UNROLL
    for (int step = 0; step < STAGE_STEPS<W>; step++) {
      const char *tile = stage_at(stage) + WEIGHT_STAGE_BYTES<W> + step * Ring::INPUT_BYTES;
      uint32_t a[4][4], b[4];
      load_weight_operands<T, W>(a, stage % Ring::STAGES * Ring::STAGE_BYTES, 4 * step);
      UNROLL
      for (int i = 0; i < M / 4; i++) {  // eight rows by 32 of k
        const int fragment = i % (M / 8), half_step = i / (M / 8);
        load_matrices<false>(
            b, tile + swizzled(8 * fragment + threadIdx.x % 8, 4 * half_step + threadIdx.x % 32 / 8));
        mma<T>(sums + 4 * fragment, a[2 * half_step], b[0], b[1]);
        mma<T>(sums + 4 * fragment, a[2 * half_step + 1], b[2], b[3]);
      }
    }
    if constexpr (SERIAL) {
      if (stage + 1 < block.stages * (split_in_hand + 1) / serial_splits) continue;
      split_in_hand++;
      UNROLL
      for (int i = 0; i < M / 2; i++) {
        finished_splits[i] += sums[i];
        sums[i] = 0;
      }
    }
  }

  const int splits = gridDim.x;
  float *partials = splits == 1 ? reinterpret_cast<float *>(dynamic_shared())
                                : op.partials + size_t(blockIdx.y) * splits * Ring::PARTIAL_FLOATS;
  __syncthreads();
  UNROLL
  for (int i = 0; i < M / 8; i++)
    store_floats<4>(partials + blockIdx.x * Ring::PARTIAL_FLOATS + i * FRAGMENT_FLOATS + own_fragment_place(),
                    (SERIAL ? finished_splits : sums) + 4 * i);
  __syncthreads();
  if (splits > 1 && !__syncthreads_or(threadIdx.x == 0 && arrives_last(op.arrivals + blockIdx.y, splits)))
    return;
  epilogue.run(residual, splits, [&](int split, int at) {
    const auto *two = reinterpret_cast<const float2 *>(partials + split * Ring::PARTIAL_FLOATS + at);
    return splits == 1 ? *two : __ldcg(two);
  });
#endif
}

void gemm_streaming_mma(Stream &stream, const GemmOp &op, const GemmLaunch &choice) {
  with_streaming_types<STREAMING_MMA_SHAPES>(op, choice.shape, [&](auto value, auto weight, auto index) {
    using W = decltype(weight);
    constexpr int M = STREAMING_SHAPES[decltype(index)::value].rows;
    using T = decltype(value);
    launch(stream,
           choice.serial ? streaming_mma_kernel<T, W, M, M == MAX_STREAMING_ROWS>
                         : streaming_mma_kernel<T, W, M, false>,
           {dim3(choice.serial ? 1 : choice.splits, blocks_of(op.m, M) * blocks_of(op.n, STREAMING_COLUMNS)),
            STREAMING_THREADS, MmaRing<W, M>::SHARED_BYTES},
           op, choice.splits);
  });
}
