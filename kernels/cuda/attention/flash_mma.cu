// Causal flash attention on Tensor Cores, for sm_80 and later: a block takes 64 query rows of one head
// through their context a page at a time, with an online softmax, so no matrix of scores is ever stored.
// A row's result does not depend on its tile.
#include "kernels/cuda/attention/tile.cuh"

template <typename T, int PANELS, bool GENERAL>
__global__ void __launch_bounds__(TILE_THREADS, PANELS == 1 ? 3 : 2)
    flash_kernel(const __grid_constant__ Attention op) {
#if BUILT_CAPABILITY >= 80
  using Tile = AttentionTile<T, PANELS, GENERAL>;
  pdl_launch_dependents();
  const Tile block(op);
  pdl_wait();
  const auto stage = [&](int page) {
    return dynamic_shared() + page % 2 * (Tile::PAGE_BYTES + Tile::VALUE_BYTES);
  };
  const auto load = [&](int page) {
    block.template load_page<false>(stage(page), page);
    block.template load_page<true>(stage(page) + Tile::PAGE_BYTES, page);
    commit_copies();
  };
  load(0);

  Operand query[PANELS], weights;
  Panel scores, sums[Tile::VALUE_PANELS] = {};
  OnlineSoftmax softmax(GENERAL);
  block.load_query(query);
  for (int page = 0; page < block.page_count(); page++) {
    wait_for_copies<0>();
    __syncthreads();
    if (page + 1 < block.page_count()) load(page + 1);
    Tile::gemm_qk(scores, query, stage(page));
    block.mask(scores, page);
    if (softmax.absorb(scores, op.scale * LOG2_E)) softmax.rescale(sums);
    round_panel<T>(weights, scores);
    Tile::gemm_pv(sums, weights, stage(page) + Tile::PAGE_BYTES);
  }
  block.store(sums, softmax.inverse_totals());
#endif
}

void attend_flash(Stream &stream, const Attention &op) {
  const dim3 blocks(op.step.shape.tiles * op.heads, value_blocks(op.cache.head_size));
  with_16_bit_type(op.type, [&](auto value) {
    with_panels(op, [&](auto panels, auto general) {
      constexpr int PANELS = decltype(panels)::value;
      launch(stream, flash_kernel<decltype(value), PANELS, decltype(general)::value>,
             {blocks, TILE_THREADS, size_t{2} * (PANELS + value_panels(PANELS)) * PANEL_BYTES}, op);
    });
  });
}
