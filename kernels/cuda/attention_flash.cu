// Causal flash attention on Tensor Cores, with an online softmax: a block takes a tile of query rows of one
// head through its context a page at a time, and no matrix of scores is ever stored. It multiplies with mma,
// or on Hopper with wgmma, where one page's values are multiplied while the next page's softmax is taken.
#include "kernels/cuda/attention_tile.cuh"

constexpr int FLASH_STAGES = 3;

// The running state of a lane's two rows. Totals stay spread over the four lanes of a row until the end.
struct OnlineSoftmax {
  float top[2] = {-INFINITY, -INFINITY}, total[2] = {}, rescale[2];

  // Turns a page's scores into weights. `scale` is positive, and includes log2(e).
  __device__ void absorb(Panel &scores, float scale) {
    float new_top[2] = {top[0], top[1]};
    UNROLL
    for (int i = 0; i < 32; i++) new_top[i / 2 % 2] = fmaxf(new_top[i / 2 % 2], scores[i]);
    UNROLL
    for (int row = 0; row < 2; row++) {
      new_top[row] = reduce_lanes<4>(new_top[row], Max{});
      rescale[row] = fast_exp2((top[row] - new_top[row]) * scale);
      top[row] = new_top[row];
      total[row] *= rescale[row];
    }
    UNROLL
    for (int i = 0; i < 32; i++) {
      scores[i] = fast_exp2(scores[i] * scale - top[i / 2 % 2] * scale);
      total[i / 2 % 2] += scores[i];
    }
  }
};

template <typename T, int PANELS, int THREADS, bool WGMMA>
__global__ void __launch_bounds__(THREADS, (PANELS == 1 && WGMMA ? 512 : 256) / THREADS)
    flash_kernel(const __grid_constant__ Attention op) {
  if constexpr (WGMMA ? BUILT_FOR_HOPPER : BUILT_CAPABILITY >= 80) {
    using Tile = AttentionTile<T, PANELS, THREADS, WGMMA>;
    start_next_kernel();
    const Tile block(op, blockIdx.x / op.heads, blockIdx.x % op.heads);
    const int pages = block.page_count();
    wait_for_inputs();

    // Turn i uses the keys of page i and the values of page i - 1.
    const auto stage = [&](int turn) {
      return dynamic_shared() + turn % FLASH_STAGES * 2 * Tile::PAGE_BYTES;
    };
    const auto load = [&](int turn) {
      if (turn < pages) block.load_page(stage(turn), turn, false);
      if (turn > 0 && turn <= pages) block.load_page(stage(turn) + Tile::PAGE_BYTES, turn - 1, true);
      commit_copies();
    };
    const auto begin_turn = [&](int turn) {
      Tile::template await_pages<FLASH_STAGES - 2>();
      load(turn + FLASH_STAGES - 1);
    };
    UNROLL
    for (int turn = 0; turn < FLASH_STAGES - 1; turn++) load(turn);

    Operand query[PANELS], weights;
    Panel scores, sums[PANELS] = {};
    OnlineSoftmax softmax;
    const auto absorb = [&](int page) {
      const int visible =
          block.tile.position - page * PAGE_TOKENS;  // the last column that the first row sees
      if (visible + static_cast<int>(threadIdx.x / 32 * 16) < PAGE_TOKENS - 1) {
        UNROLL
        for (int i = 0; i < 32; i++)
          scores[i] = panel_column(i) <= visible + panel_row(i) ? scores[i] : -INFINITY;
      }
      softmax.absorb(scores, op.scale * LOG2_E);
    };
    block.load_query(query);
    begin_turn(0);
    Tile::multiply_keys(scores, query, stage(0));
    Tile::template await<0>(scores);
    absorb(0);
    round_panel<T>(weights, scores);
    for (int turn = 1; turn < pages; turn++) {
      begin_turn(turn);
      Tile::multiply_keys(scores, query, stage(turn));
      Tile::multiply_values(sums, weights, stage(turn) + Tile::PAGE_BYTES);
      Tile::template await<1>(scores);
      absorb(turn);
      UNROLL
      for (Panel &panel : sums) {
        Tile::template await<0>(panel);
        UNROLL
        for (int i = 0; i < 32; i++) panel[i] *= softmax.rescale[i / 2 % 2];
      }
      round_panel<T>(weights, scores);
    }
    begin_turn(pages);
    Tile::multiply_values(sums, weights, stage(pages) + Tile::PAGE_BYTES);
    UNROLL
    for (Panel &panel : sums) Tile::template await<0>(panel);
    block.store(sums, {fast_reciprocal(reduce_lanes<4>(softmax.total[0])),
                       fast_reciprocal(reduce_lanes<4>(softmax.total[1]))});
  }
}

void attend_tiles(Queue &queue, const Attention &op, const AttentionChoice &choice) {
  with_16_bit_type(op.type, [&](auto value) {
    with_index<2>(op.cache.head_size > 64, [&](auto index) {
      using T = decltype(value);
      constexpr int PANELS = decltype(index)::value + 1;
      const auto kernel = choice.kernel == AttentionKernel::MMA ? flash_kernel<T, PANELS, 128, false>
                          : choice.tile_rows == 64              ? flash_kernel<T, PANELS, 128, true>
                                                                : flash_kernel<T, PANELS, 256, true>;
      launch(queue, kernel,
             {dim3(op.step.shape.tiles * op.heads), 2 * choice.tile_rows,
              FLASH_STAGES * 2 * PANELS * PANEL_BYTES},
             op);
    });
  });
}
