// The launch shapes of the skinny GEMM that won sweeps of whole steps on an H100, by a GEMM's form. They
// apply on sm_90a. `mini-infer tune --winners` prints such rows. Those of one model and size of step win
// together, since their kernels share multiprocessors and the instruction cache: change them by a sweep, not
// one by one.
#pragma once

#include "kernels/cuda/select/candidates.cuh"

// A row for given types is compiled with its form as constants. A block then needs fewer registers and
// reaches its wait sooner, which is worth a tenth of decode speed. A row for ANY_TYPES names one of
// SKINNY_SHAPES, and matches by n and k alone.
enum WinnerTypes { F16, F16_INT8, BF16, BF16_INT8, ANY_TYPES };

inline WinnerTypes winner_types(DType type, WeightFormat format) {
  return static_cast<WinnerTypes>((type == DTYPE_F16 ? F16 : BF16) + weight_is_quantized(format));
}

struct Winner {
  WinnerTypes types;
  int min_m, max_m;
  SkinnyShape shape;
  FixedForm form;
};

// The first row that matches wins. Fewer and larger blocks often do, as they leave multiprocessors free to
// load the weights of later kernels.
// clang-format off
constexpr Winner WINNERS[] = {
    // swept on GPT-2, from 33 to 48 rows partly on an H200
    {F16,        1,  4, {4, 56, 6, 2},   {2304, 768, EPILOGUE_APPEND, NormKind::LAYER, 12, 64}},
    {F16,        1,  4, {4, 32, 12, 1},  {768, 768, EPILOGUE_ADD}},
    {F16,        1,  4, {4, 56, 12, 1},  {3072, 768, EPILOGUE_ACTIVATE, NormKind::LAYER}},
    {F16,        5, 11, {16, 64, 6, 2},  {768, 768, EPILOGUE_ADD}},
    {F16,        5, 11, {16, 48, 12, 1}, {3072, 768, EPILOGUE_ACTIVATE, NormKind::LAYER}},
    {F16,        5, 11, {16, 40, 6, 2},  {50257, 768, EPILOGUE_STORE, NormKind::LAYER}},
    {F16,       12, 18, {16, 24, 6, 2},  {2304, 768, EPILOGUE_APPEND, NormKind::LAYER, 12, 64}},
    {F16,       12, 64, {16, 32, 12, 1}, {768, 768, EPILOGUE_ADD}},
    {F16,        5, 20, {16, 16, 12, 4}, {768, 3072, EPILOGUE_ADD}},
    {F16,       12, 16, {16, 24, 6, 2},  {3072, 768, EPILOGUE_ACTIVATE, NormKind::LAYER}},
    {F16,       12, 16, {16, 40, 6, 2},  {50257, 768, EPILOGUE_STORE, NormKind::LAYER}},
    {F16,       33, 48, {16, 56, 6, 2},  {2304, 768, EPILOGUE_APPEND, NormKind::LAYER, 12, 64}},
    {F16,       49, 64, {32, 48, 12, 1}, {2304, 768, EPILOGUE_APPEND, NormKind::LAYER, 12, 64}},
    {F16,       33, 64, {16, 32, 8, 6},  {768, 3072, EPILOGUE_ADD}},
    {F16,       33, 48, {16, 96, 4, 3},  {3072, 768, EPILOGUE_ACTIVATE, NormKind::LAYER}},
    {F16_INT8,   1,  4, {4, 24, 6, 2},   {2304, 768, EPILOGUE_APPEND, NormKind::LAYER, 12, 64}},
    {F16_INT8,   1,  4, {4, 16, 12, 1},  {768, 768, EPILOGUE_ADD}},
    {F16_INT8,   1,  4, {4, 16, 12, 1},  {3072, 768, EPILOGUE_ACTIVATE, NormKind::LAYER}},
    {F16_INT8,   1,  4, {4, 16, 12, 4},  {768, 3072, EPILOGUE_ADD}},
    {F16_INT8,   1,  4, {4, 48, 6, 2},   {50257, 768, EPILOGUE_STORE, NormKind::LAYER}},
    {F16_INT8,   5, 16, {16, 32, 12, 1}, {768, 768, EPILOGUE_ADD}},
    {F16_INT8,   5, 20, {16, 16, 12, 4}, {768, 3072, EPILOGUE_ADD}},
    {F16_INT8,  33, 48, {16, 48, 6, 2},  {2304, 768, EPILOGUE_APPEND, NormKind::LAYER, 12, 64}},
    {F16_INT8,  33, 48, {16, 96, 12, 1}, {3072, 768, EPILOGUE_ACTIVATE, NormKind::LAYER}},
    // swept on GPT-2 XL
    {F16,        1,  4, {4, 48, 9, 3},   {4800, 1600, EPILOGUE_APPEND, NormKind::LAYER, 25, 64}},
    {F16,        1,  4, {4, 32, 25, 1},  {1600, 1600, EPILOGUE_ADD}},
    {F16,        1,  4, {4, 16, 20, 5},  {1600, 6400, EPILOGUE_ADD}},
    {F16_INT8,   1,  4, {4, 56, 13, 2},  {4800, 1600, EPILOGUE_APPEND, NormKind::LAYER, 25, 64}},
    {F16_INT8,   1,  4, {4, 16, 9, 3},   {1600, 1600, EPILOGUE_ADD}},
    {F16_INT8,   1,  4, {4, 56, 13, 2},  {6400, 1600, EPILOGUE_ACTIVATE, NormKind::LAYER}},
    {F16_INT8,   1,  4, {4, 8, 10, 10},  {1600, 6400, EPILOGUE_ADD}},
    // swept on Pythia-160M, on an H200
    {F16,        1,  4, {4, 48, 6, 2},   {2304, 768, EPILOGUE_ROTATE, NormKind::LAYER, 12, 64}},
    {F16,        1,  4, {4, 48, 12, 1},  {3072, 768, EPILOGUE_ACTIVATE, NormKind::LAYER, 0, 0, true}},
    // swept on SmolLM2-135M, from 5 to 16 rows and INT8's batches on an H200
    {BF16,       1,  4, {4, 80, 9, 1},   {960, 576, EPILOGUE_ROTATE, NormKind::RMS, 3, 64}},
    {BF16,       1,  4, {4, 16, 9, 1},   {576, 576, EPILOGUE_ADD}},
    {BF16,       1,  4, {4, 24, 9, 1},   {3072, 576, EPILOGUE_GATE, NormKind::RMS}},
    {BF16,       1,  4, {4, 16, 24, 1},  {576, 1536, EPILOGUE_ADD}},
    {BF16,       1,  4, {4, 40, 3, 3},   {49152, 576, EPILOGUE_STORE, NormKind::RMS}},
    {BF16,       5, 16, {16, 40, 9, 1},  {960, 576, EPILOGUE_ROTATE, NormKind::RMS, 3, 64}},
    {BF16,       5, 16, {16, 32, 9, 1},  {3072, 576, EPILOGUE_GATE, NormKind::RMS}},
    {BF16,       5, 16, {16, 16, 12, 2}, {576, 1536, EPILOGUE_ADD}},
    {BF16,      17, 128, {16, 64, 9, 1}, {960, 576, EPILOGUE_ROTATE, NormKind::RMS, 3, 64}},
    {BF16,      17, 112, {16, 32, 9, 1}, {576, 576, EPILOGUE_ADD}},
    {BF16,      17, 112, {16, 32, 8, 3}, {576, 1536, EPILOGUE_ADD}},
    {BF16_INT8,  1,  4, {4, 8, 3, 3},    {960, 576, EPILOGUE_ROTATE, NormKind::RMS, 3, 64}},
    {BF16_INT8,  1,  4, {4, 8, 5, 2},    {576, 576, EPILOGUE_ADD}},
    {BF16_INT8,  1,  4, {4, 16, 9, 1},   {3072, 576, EPILOGUE_GATE, NormKind::RMS}},
    {BF16_INT8,  1,  4, {4, 8, 8, 3},    {576, 1536, EPILOGUE_ADD}},
    {BF16_INT8,  1,  4, {4, 48, 9, 1},   {49152, 576, EPILOGUE_STORE, NormKind::RMS}},
    {BF16_INT8, 33, 128, {16, 64, 9, 1}, {960, 576, EPILOGUE_ROTATE, NormKind::RMS, 3, 64}},
    {BF16_INT8, 33, 112, {16, 32, 9, 1}, {576, 576, EPILOGUE_ADD}},
    {BF16_INT8, 33, 112, {16, 32, 8, 3}, {576, 1536, EPILOGUE_ADD}},
    // swept on Qwen2.5-0.5B
    {BF16,       1,  4, {4, 8, 14, 1},   {1152, 896, EPILOGUE_ROTATE, NormKind::RMS, 2, 64}},
    {BF16,       1,  4, {4, 16, 14, 1},  {896, 896, EPILOGUE_ADD}},
    {BF16,       1,  4, {4, 8, 16, 5},   {896, 4864, EPILOGUE_ADD}},
    {BF16,       1,  4, {4, 32, 14, 1},  {151936, 896, EPILOGUE_STORE, NormKind::RMS}},
    {BF16_INT8,  1,  4, {4, 8, 14, 1},   {1152, 896, EPILOGUE_ROTATE, NormKind::RMS, 2, 64}},
    {BF16_INT8,  1,  4, {4, 16, 14, 1},  {896, 896, EPILOGUE_ADD}},
    {BF16_INT8,  1,  4, {4, 48, 14, 1},  {151936, 896, EPILOGUE_STORE, NormKind::RMS}},
    // swept on Qwen3-0.6B
    {BF16,       1,  4, {4, 80, 8, 2},   {4096, 1024, EPILOGUE_STORE, NormKind::RMS}},
    {BF16,       1,  4, {4, 16, 16, 2},  {1024, 2048, EPILOGUE_ADD}},
    {BF16,       1,  4, {4, 32, 4, 4},   {6144, 1024, EPILOGUE_GATE, NormKind::RMS}},
    {BF16,       1,  4, {4, 16, 12, 4},  {1024, 3072, EPILOGUE_ADD}},
    {BF16,       5, 16, {16, 64, 8, 2},  {4096, 1024, EPILOGUE_STORE, NormKind::RMS}},
    {BF16,       5, 16, {16, 16, 8, 4},  {1024, 2048, EPILOGUE_ADD}},
    {BF16,       5, 16, {16, 64, 4, 4},  {6144, 1024, EPILOGUE_GATE, NormKind::RMS}},
    {BF16,       5, 16, {16, 16, 8, 6},  {1024, 3072, EPILOGUE_ADD}},
    {BF16,      17, 32, {32, 48, 8, 2},  {4096, 1024, EPILOGUE_STORE, NormKind::RMS}},
    {BF16,      17, 32, {32, 16, 7, 5},  {1024, 2048, EPILOGUE_ADD}},
    {BF16,      17, 32, {32, 16, 8, 6},  {1024, 3072, EPILOGUE_ADD}},
    {BF16,      33, 64, {32, 32, 11, 3}, {1024, 2048, EPILOGUE_ADD}},
    {BF16_INT8,  1,  4, {4, 32, 16, 1},  {4096, 1024, EPILOGUE_STORE, NormKind::RMS}},
    {BF16_INT8,  1,  4, {4, 16, 32, 1},  {1024, 2048, EPILOGUE_ADD}},
    {BF16_INT8,  1,  4, {4, 32, 8, 2},   {6144, 1024, EPILOGUE_GATE, NormKind::RMS}},
    {BF16_INT8,  1,  4, {4, 8, 16, 3},   {1024, 3072, EPILOGUE_ADD}},
    // swept on Gemma-3-1B, on an H200
    {BF16,       1,  4, {4, 8, 18, 1},   {1536, 1152, EPILOGUE_STORE, NormKind::RMS}},
    {BF16,       1,  4, {4, 24, 16, 1},  {1152, 1024, EPILOGUE_STORE}},
    {BF16,       1,  4, {4, 40, 9, 2},   {13824, 1152, EPILOGUE_GATE, NormKind::RMS}},
    {BF16,       1,  4, {4, 16, 12, 9},  {1152, 6912, EPILOGUE_STORE}},
    // swept on Llama-3.2-1B
    {BF16,       1,  4, {4, 40, 11, 3},  {3072, 2048, EPILOGUE_ROTATE, NormKind::RMS, 8, 64}},
    {BF16,       1,  4, {4, 32, 8, 4},   {2048, 2048, EPILOGUE_ADD}},
    {BF16,       1,  4, {4, 16, 4, 8},   {16384, 2048, EPILOGUE_GATE, NormKind::RMS}},
    {BF16,       1,  4, {4, 8, 16, 8},   {2048, 8192, EPILOGUE_ADD}},
    {BF16_INT8,  1,  4, {4, 40, 16, 2},  {3072, 2048, EPILOGUE_ROTATE, NormKind::RMS, 8, 64}},
    {BF16_INT8,  1,  4, {4, 16, 16, 2},  {2048, 2048, EPILOGUE_ADD}},
    {BF16_INT8,  1,  4, {4, 40, 11, 3},  {16384, 2048, EPILOGUE_GATE, NormKind::RMS}},
    {BF16_INT8,  1,  4, {4, 16, 32, 4},  {2048, 8192, EPILOGUE_ADD}},

    {ANY_TYPES,  1,  4, {4, 24, 6, 2},   {2304, 768}},  {ANY_TYPES,  5, 11, {16, 64, 6, 2},  {2304, 768}},
    {ANY_TYPES, 12, 18, {16, 24, 6, 2},  {2304, 768}},  {ANY_TYPES, 19, 32, {16, 64, 6, 2},  {2304, 768}},
    {ANY_TYPES, 33, 64, {32, 48, 6, 2},  {2304, 768}},
    {ANY_TYPES,  1,  4, {4, 16, 12, 1},  {768, 768}},   {ANY_TYPES,  5, 64, {16, 32, 12, 1}, {768, 768}},
    {ANY_TYPES,  1,  4, {4, 24, 6, 2},   {3072, 768}},  {ANY_TYPES,  5, 16, {16, 24, 6, 2},  {3072, 768}},
    {ANY_TYPES, 17, 48, {32, 48, 6, 2},  {3072, 768}},
    {ANY_TYPES,  1,  4, {4, 8, 16, 3},   {768, 3072}},  {ANY_TYPES,  5, 20, {16, 16, 12, 4}, {768, 3072}},
    {ANY_TYPES, 21, 64, {16, 32, 12, 4}, {768, 3072}},
    {ANY_TYPES, 17, 128, {16, 64, 6, 2}, {960, 576}},
    {ANY_TYPES,  1,  4, {4, 56, 7, 4},   {4800, 1600}},
};
// clang-format on

// The kernel that is compiled for WINNERS[index].
SkinnyKernel winner_kernel(int index);
