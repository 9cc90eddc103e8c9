// The skinny GEMM specialised ahead of time for well-known models: what `mini-infer tune` finds for them
// on an H100, so that they need no tuning there. With its sizes as constants a block needs fewer registers
// and reaches its wait sooner, which is worth a tenth of decode speed.
#include "kernels/cuda/gemm/skinny.cuh"
#include "kernels/cuda/launchers.cuh"

enum { QKV, PROJECT, UP, DOWN, HEAD, PRODUCTS };

struct KnownModel {
  DType type;
  int width, heads, kv_heads, head_size, hidden, vocabulary;
  Epilogue qkv, up;
  bool rms;

  constexpr FixedForm form(int product) const {
    const int queries = heads * head_size, all = queries + 2 * kv_heads * head_size;
    switch (product) {
      case QKV: return {all, width, appends(qkv) ? queries : all, qkv, true, rms, false, kv_heads, head_size};
      case PROJECT: return {width, queries, width, EPILOGUE_ADD, false, false, false, 0, 0};
      case UP: return {up == EPILOGUE_GATE ? 2 * hidden : hidden, width, hidden, up, true, rms, false, 0, 0};
      case DOWN: return {width, hidden, width, EPILOGUE_ADD, false, false, false, 0, 0};
      default:
        return {vocabulary, width, blocks_of(vocabulary, 64) * 64, EPILOGUE_STORE, true, rms, false, 0, 0};
    }
  }
};

// The shapes for steps of min_rows to max_rows rows. An empty one leaves the choice to select.cu. A row wins
// as a whole, since its kernels share multiprocessors and the instruction cache: change it by a sweep, not by
// parts.
struct Fixed {
  KnownModel model;
  bool int8;
  int min_rows, max_rows;
  SkinnyShape shapes[PRODUCTS];
};

// clang-format off
constexpr KnownModel
    GPT2     = {DTYPE_F16,   768, 12, 12,  64, 3072,  50257, EPILOGUE_APPEND, EPILOGUE_ACTIVATE, false},
    GPT2_XL  = {DTYPE_F16,  1600, 25, 25,  64, 6400,  50257, EPILOGUE_APPEND, EPILOGUE_ACTIVATE, false},
    SMOLLM2  = {DTYPE_BF16,  576,  9,  3,  64, 1536,  49152, EPILOGUE_ROTATE, EPILOGUE_GATE, true},
    QWEN2    = {DTYPE_BF16,  896, 14,  2,  64, 4864, 151936, EPILOGUE_ROTATE, EPILOGUE_GATE, true},
    QWEN3    = {DTYPE_BF16, 1024, 16,  8, 128, 3072, 151936, EPILOGUE_STORE,  EPILOGUE_GATE, true},
    LLAMA_1B = {DTYPE_BF16, 2048, 32,  8,  64, 8192, 128256, EPILOGUE_ROTATE, EPILOGUE_GATE, true};

constexpr Fixed FIXED[] = {
    {GPT2,     false,  1,  4, {{4, 56, 6, 2},   {4, 32, 12, 1},  {4, 56, 12, 1},  {},             {}}},
    {GPT2,     false,  5, 11, {{},              {16, 64, 6, 2},  {16, 48, 12, 1}, {},             {16, 40, 6, 2}}},
    {GPT2,     false, 12, 16, {{},              {},              {16, 24, 6, 2},  {},             {16, 40, 6, 2}}},
    {GPT2,     false, 33, 64, {{32, 48, 12, 1}, {16, 32, 12, 1}, {},              {16, 32, 8, 6}, {}}},
    {GPT2,     true,   1,  4, {{},              {4, 16, 12, 1},  {4, 16, 12, 1},  {4, 16, 12, 4}, {4, 48, 6, 2}}},
    {GPT2_XL,  false,  1,  4, {{4, 48, 9, 3},   {4, 32, 25, 1},  {},              {4, 16, 20, 5}, {}}},
    {GPT2_XL,  true,   1,  4, {{4, 56, 13, 2},  {4, 16, 9, 3},   {4, 56, 13, 2},  {4, 8, 10, 10}, {}}},
    {SMOLLM2,  false,  1,  4, {{4, 80, 9, 1},   {4, 16, 9, 1},   {4, 24, 9, 1},   {4, 16, 24, 1}, {4, 40, 3, 3}}},
    {SMOLLM2,  true,   1,  4, {{4, 8, 3, 3},    {4, 8, 5, 2},    {4, 16, 9, 1},   {4, 8, 8, 3},   {4, 48, 9, 1}}},
    {QWEN2,    false,  1,  4, {{4, 8, 14, 1},   {4, 16, 14, 1},  {},              {4, 8, 16, 5},  {4, 32, 14, 1}}},
    {QWEN2,    true,   1,  4, {{4, 8, 14, 1},   {4, 16, 14, 1},  {},              {},             {4, 48, 14, 1}}},
    {QWEN3,    false,  1,  4, {{4, 48, 8, 2},   {},              {},              {},             {}}},
    {QWEN3,    true,   1,  4, {{4, 48, 16, 1},  {},              {},              {4, 8, 16, 3},  {}}},
    {LLAMA_1B, false,  1,  4, {{4, 40, 11, 3},  {4, 32, 8, 4},   {4, 16, 4, 8},   {4, 8, 16, 8},  {}}},
    {LLAMA_1B, true,   1,  4, {{4, 40, 16, 2},  {4, 8, 8, 4},    {},              {4, 16, 32, 4}, {}}},
};
// clang-format on

template <int INDEX>
struct FixedProduct {
  static constexpr Fixed ROW = FIXED[INDEX / PRODUCTS];
  static constexpr FixedForm FORM = ROW.model.form(INDEX % PRODUCTS);
  static constexpr SkinnyShape SHAPE = ROW.shapes[INDEX % PRODUCTS];
  using T = std::conditional_t<ROW.model.type == DTYPE_F16, half, nv_bfloat16>;
  using W = std::conditional_t<ROW.int8, int8_t, T>;
  using S = Skinny<SHAPE.rows, SHAPE.columns, SHAPE.warps, SHAPE.chunks>;
};

template <int INDEX, typename P = FixedProduct<INDEX>>
__global__ void __launch_bounds__(P::SHAPE.threads(P::SHAPE.rows, P::FORM.normed),
                                  BUILT_FOR_HOPPER ? P::S::MIN_BLOCKS : 1)
    fixed_skinny_kernel(const __grid_constant__ GemmOp op, const int group_rows) {
#if BUILT_FOR_HOPPER
  constexpr FixedForm FORM = P::FORM;
  skinny_block_of_form<typename P::T, typename P::W, typename P::S>(op, FORM, group_rows);
#endif
}

template <int INDEX>
static SkinnyKernel kernel_at(int index) {
  if constexpr (FIXED[INDEX / PRODUCTS].shapes[INDEX % PRODUCTS].rows > 0) {
    if (index == INDEX) return fixed_skinny_kernel<INDEX>;
  }
  if constexpr (INDEX > 0) return kernel_at<INDEX - 1>(index);
  return nullptr;
}

void find_fixed_product(GemmLaunch &out, const GemmOp &op, bool normed, int rows) {
  const FixedForm form = op.form(normed);
  for (int index = 0; index < int{COUNT_OF(FIXED)} * PRODUCTS; index++) {
    const Fixed &row = FIXED[index / PRODUCTS];
    const SkinnyShape &shape = row.shapes[index % PRODUCTS];
    if (shape.rows == 0 || rows < row.min_rows || rows > row.max_rows || op.type != row.model.type ||
        (op.weight_type == DTYPE_I8) != row.int8 || !(form == row.model.form(index % PRODUCTS)))
      continue;
    out = {GemmAlgorithm::SKINNY, 0, 0, kernel_at<COUNT_OF(FIXED) * PRODUCTS - 1>(index), shape};
    return;
  }
}
